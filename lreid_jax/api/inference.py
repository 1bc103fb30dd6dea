"""Using a model on images."""

from typing import Any

import numpy as np

from lreid_jax.api import Overrides
from lreid_jax.api.opening import (
    EMBEDDING,
    TESTING,
    ModelLike,
    embedded,
    held_out,
    opened,
    readable,
)
from lreid_jax.data.catalog import ImagesLike
from lreid_jax.data.dataset import Dataset
from lreid_jax.inference import export as exports
from lreid_jax.model import scoring, spaces, trained_people
from lreid_jax.model.model import Model, retried
from lreid_jax.runtime import files, outputs
from lreid_jax.runtime.errors import Damaged, LreidError
from lreid_jax.runtime.files import PathLike
from lreid_jax.settings.schema import Step
from lreid_jax.store import gallery
from lreid_jax.store.embeddings import Embeddings, read_space


@retried
def evaluate(
    model: ModelLike, data: PathLike, *, site: str | None = None, overrides: Overrides = None
) -> dict[str, Any]:
    """Scores the model on a labelled site, in percent. `site` names the adapter to use."""
    model = opened(model, overrides, TESTING | Step.SCORE, routes=site is None)
    space = None if site is None else model.named_space(site)
    report, trained, left_out = held_out(model, data)
    space = space or model.recognised_space(report.data.test_images)
    recorded = all(revision.people for revision in model.newest.values())
    return scoring.score(model, report.data, spaces.by_revision(space)) | {
        "site": space.site,
        "space": space.fingerprint,
        "trained_people": trained or (0 if recorded else None),
        "trained_people_left_out": left_out,
        "trained_labels": _trained_labels(model, report.data),
    }


def _trained_labels(model: Model, data: Dataset) -> int:
    """Labels are local to a site, so only those of the sites that the images come from count."""
    labels = {data.identities[row] for split in data.splits for row in split.query}
    records = {name: x.people.read() for name, x in model.newest.items() if x.people}
    if not trained_people.labelled_alike(labels, records.values()):
        return 0
    try:
        present = model.sites_in(data.test_images)
    except Damaged:  # Another site's file, which a call with --site does not need.
        present = ()
    return trained_people.labelled_alike(labels, (records[x] for x in present if x in records))


@retried
def embed(
    model: ModelLike,
    images: ImagesLike,
    *,
    out: PathLike | None = None,
    site: str | None = None,
    like: PathLike | None = None,
    overrides: Overrides = None,
) -> Embeddings:
    """Unit vectors, sorted by path, or in the order of a Python list of paths.

    `like` is a `.npz` file or a gallery whose space to use.
    """
    model = opened(model, overrides, EMBEDDING, routes=site is None and like is None)
    if like is None:
        space = None if site is None else model.named_space(site)
    elif (like := files.local(like, "--like")).is_dir():
        with gallery.reading(like) as stored:
            space = model.stored_space(stored.space, like, site)
    else:
        space = model.stored_space(read_space(like), like, site)
    path = None if out is None else files.local(out, "--out")
    if path is not None:
        if path.suffix != ".npz":
            raise LreidError(f"embeddings go to a .npz file, not to {path}")
        outputs.require_room(path, read_space, [like] if like else [])
    result = embedded(model, readable(model, images), space)
    if path is not None:
        result.save(path)
    return result


@retried
def route(model: ModelLike, images: ImagesLike, *, overrides: Overrides = None) -> dict[str, Any]:
    """Which site these images come from, or None, and each adapter's weight for them."""
    model = opened(model, overrides, Step.LOAD | Step.DECODE, routes=True)
    space = model.recognised_space(readable(model, images))
    return {
        "site": space.site,
        "weights": {name: float(np.mean(space.mixture.get(name, 0))) for name in model.sites},
        "block_weights": space.mixture,
        "space": space.fingerprint,
    }


@retried
def export(
    model: ModelLike, site: str, format: str, out: PathLike, *, overrides: Overrides = None
) -> dict[str, Any]:
    """Writes one site's merged model, and returns the description that is stored with it."""
    exact = Model.open(opened(model, overrides, Step.LOAD), {"precision": "float32"})
    space, path = exact.named_space(site), files.local(out, "--out")
    exports.require_room(format, path)
    return exports.write(exact.encoder_for(spaces.by_revision(space)), space, format, path)
