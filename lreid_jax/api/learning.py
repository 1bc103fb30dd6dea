"""Adding, listing and removing a model's sites."""

import contextlib
import shutil
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from lreid_jax import files, progress, protocol, settings
from lreid_jax.api import Overrides
from lreid_jax.data.catalog import PathLike
from lreid_jax.deploy import store
from lreid_jax.deploy.model import Model
from lreid_jax.errors import LreidError, some
from lreid_jax.training.loop import Trainer

MAX_NAME_LENGTH = 200


def learn(
    model: str | Path,
    site: PathLike,
    name: str,
    *,
    config: str | Path | ConfigDict | None = None,
    method: str | None = None,
    overrides: Overrides = None,
) -> dict[str, Any]:
    """Adds `site` to the model as `name`, creating the model if it is absent.

    Without `config`, an existing model goes on under its own settings. Until the site is
    learned the model stays as it was, and the same call again resumes.
    """
    files.require_local(Path(model))
    if not name.strip() or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
        raise LreidError(
            f"a site's name must be 1 to {MAX_NAME_LENGTH} printable characters, not {name!r}"
        )
    opened = _open_or_start(
        Path(model), config, {**(overrides or {}), **({"method": method} if method else {})}
    )
    if name in opened.sites:
        raise LreidError(
            f"{model} has already learned {name!r}; choose another name, or remove that site first"
        )
    chosen = opened.config
    if opened.sites and opened.method.joint:
        raise LreidError(
            f"the method {chosen.method} learns all its sites at once, so {model} takes no more; "
            "run python -m lreid_jax.main with all of them in --config.domains"
        )
    report = protocol.for_training(
        protocol.catalog_of(chosen).open(site).replace(name=name), chosen
    )
    opened.prepare()
    if opened.sites and opened.method.one_network:
        progress.say(
            f"warning: {chosen.method} changes its whole network, so once {name} is learned, "
            "galleries made with this model must be indexed again."
        )
    # A checkpoint is of use only to the very same job.
    job = files.fingerprint(
        [settings.in_effect(chosen), report.fingerprint, [r.sha256 for r in opened.records]]
    )
    unfinished = _unfinished(opened, name)
    with files.locked(unfinished.parent):
        trainer = Trainer(name, unfinished / job, chosen.checkpoint_seconds)
        if steps := trainer.saved_steps():
            progress.say(f"Resuming from step {steps}.")
        progress.say(
            f"Learning {name}: {report.site.classes:,} people, {len(report.site.train):,} images."
        )
        opened.learn(name, [report], trainer)
        _discard(unfinished)
    return sites(opened)[-1]


def sites(model: str | Path | Model) -> list[dict[str, Any]]:
    """The model's sites, in the order they were learned."""
    opened = Model.open(model)
    return [
        {
            "name": record.name,
            "people": record.facts["people"],
            "images": record.facts["images"],
            "steps": sum(record.facts["steps"].values()),
            "space": opened.site_space(record.name).fingerprint,
            "twins": opened.twins(record.name),
        }
        for record in opened.records
    ]


def remove(model: str | Path | Model, name: str, *, yes: bool = False) -> None:
    """Deletes a site's adapter, statistics and checkpoints. Without `yes` it only warns."""
    opened = Model.open(model)
    unfinished = _unfinished(opened, name)
    if not unfinished.exists():
        opened.record(name)
    if opened.method.one_network and name in opened.sites and len(opened.sites) > 1:
        raise LreidError(
            f"the method {opened.config.method} learns all sites into one network, from which "
            f"{name!r} cannot be taken out; learn the other sites into a new model"
        )
    if later := [
        record.name for record in opened.records if name in record.mixture and record.name != name
    ]:
        raise LreidError(
            f"{some(later)} trained on a mixture that includes {name!r}; remove those sites first"
        )
    consequence = (
        f"removing {name!r} cannot be undone. Its galleries stop working, and so do galleries of "
        "unknown sites, which average all adapters"
    )
    if not yes:
        raise LreidError(f"{consequence}; add --yes to go ahead")
    progress.say(f"warning: {consequence}.")
    with files.locked(unfinished.parent):
        if name in opened.sites:
            opened.forget(name)
        _discard(unfinished)


def _open_or_start(
    folder: Path, config: str | Path | ConfigDict | None, overrides: dict[str, Any]
) -> Model:
    manifest = store.read_manifest(folder)
    if manifest and config is None:
        return Model.open(folder, overrides)
    if not manifest and not store.is_free(folder):
        raise LreidError(
            f"{folder} is no model and holds other files; name a model or a new folder"
        )
    loaded = config if isinstance(config, ConfigDict) else settings.load_config(config or "default")
    own_method = {"method": manifest.settings["method"]} if manifest else {}
    return Model(folder, settings.override(loaded, own_method | overrides))


def _unfinished(model: Model, name: str) -> Path:
    """Where a site's checkpoints are kept: beside the model, which they must not change."""
    folder = model.folder.resolve()
    return folder.with_name(f"{folder.name}.learning") / files.fingerprint(name)


def _discard(unfinished: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(unfinished)
    if not files.visible_files(unfinished.parent):
        shutil.rmtree(unfinished.parent, ignore_errors=True)
