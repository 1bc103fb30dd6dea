"""Using a model on images."""

from pathlib import Path
from typing import Any

import numpy as np

from lreid_jax import files, protocol
from lreid_jax.api import Overrides
from lreid_jax.data.benchmarks import family
from lreid_jax.data.catalog import PathLike, open_images
from lreid_jax.data.checks import readable_images
from lreid_jax.data.images import Images
from lreid_jax.data.site import Site
from lreid_jax.deploy.embeddings import Embeddings, Space, read_space
from lreid_jax.deploy.export import export_site
from lreid_jax.deploy.gallery import Gallery
from lreid_jax.deploy.model import Model
from lreid_jax.errors import LreidError


def evaluate(
    model: str | Path | Model,
    data: PathLike,
    *,
    site: str | None = None,
    overrides: Overrides = None,
) -> dict[str, Any]:
    """Scores the model on a labelled site, in percent. `site` names the adapter to use."""
    opened = Model.open(model, overrides)
    space = opened.named_space(site)
    tested = held_out(opened, data)
    space = space or opened.recognised_space(tested.test_images)
    scores = opened.score(tested, space.mixture)
    return scores | {"site": space.site, "space": space.fingerprint}


def embed(
    model: str | Path | Model,
    images: PathLike,
    *,
    out: str | Path | None = None,
    site: str | None = None,
    like: str | Path | None = None,
    overrides: Overrides = None,
) -> Embeddings:
    """Unit vectors, sorted by path. `like` is a `.npz` file or a gallery whose space to use."""
    opened = Model.open(model, overrides)
    space = opened.named_space(site)
    if like is not None:
        stored = Gallery.open(Path(like)).space if Path(like).is_dir() else read_space(Path(like))
        space = opened.require(stored, like, site)
    if out is not None:
        if Path(out).suffix != ".npz":
            raise LreidError(f"embeddings go to a .npz file, not to {out}")
        files.require_writable(Path(out))
    result = embed_images(opened, images, space)
    if out is not None:
        result.save(Path(out))
    return result


def route(
    model: str | Path | Model, images: PathLike, *, overrides: Overrides = None
) -> dict[str, Any]:
    """Which site these images come from, or None, and each adapter's weight for them."""
    opened = Model.open(model, overrides)
    space = opened.recognised_space(_readable(opened, images))
    weights = {name: float(np.mean(space.mixture.get(name, 0))) for name in opened.sites}
    return {
        "site": space.site,
        "weights": weights,
        "block_weights": space.mixture,
        "space": space.fingerprint,
    }


def export(
    model: str | Path | Model,
    site: str,
    format: str,
    out: str | Path,
    *,
    overrides: Overrides = None,
) -> dict[str, Any]:
    """Writes one site's merged model, and returns the description that is stored with it."""
    return export_site(Model.open(model, overrides), site, format, Path(out))


def embed_images(model: Model, images: PathLike, space: Space | None) -> Embeddings:
    """Embeds into `space`, or else into the one that is recognised."""
    found = _readable(model, images)
    space = space or model.recognised_space(found)
    return Embeddings(found.names, model.embed(found, space.mixture), space)


def held_out(model: Model, data: PathLike) -> Site:
    """The checked test images of a site, without people whom the model trained on."""
    config = model.config
    whole = protocol.catalog_of(config).open(data)
    trained = {family(name) for record in model.records for name in record.facts["benchmarks"]}
    first_split = config.unseen_splits == "first" or family(whole.benchmark or "") in trained
    return protocol.for_testing(whole, config, first_split).site


def _readable(model: Model, images: PathLike) -> Images:
    return readable_images(open_images(images), model.config.skip_unreadable)
