"""Adding, listing and removing a model's sites."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lreid_jax.api import Overrides
from lreid_jax.api.opening import ModelLike
from lreid_jax.model import changes, protocol
from lreid_jax.model.model import Model, retried
from lreid_jax.model.spaces import space_of
from lreid_jax.runtime import files, progress
from lreid_jax.runtime.errors import LreidError
from lreid_jax.runtime.files import PathLike
from lreid_jax.settings.loading import ConfigLike, load_settings
from lreid_jax.settings.schema import Step
from lreid_jax.store import model_folder
from lreid_jax.training.loop import Trainer

MAX_NAME_LENGTH = 200
LEARNING = Step.FIND | Step.DECODE | Step.CHECK | Step.LOAD | Step.TRAIN


def learn(
    model: PathLike,
    site: PathLike,
    name: str,
    *,
    config: ConfigLike | None = None,
    method: str | None = None,
    overrides: Overrides = None,
) -> dict[str, Any]:
    """Adds `site` to the model as `name`, creating the model if it is absent.

    Without `config`, an existing model goes on under its own settings. Until the site is
    learned the model stays as it was, and the same call again resumes.
    """
    folder = files.local(model, "the model")
    if not name.strip() or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
        raise LreidError(
            f"a site's name must be 1 to {MAX_NAME_LENGTH} printable characters, not {name!r}"
        )
    given = {**(overrides or {}), **({} if method is None else {"method": method})}
    settings = _ready_for(name, folder, config, given).settings
    files.require_writable(folder / model_folder.MANIFEST)
    protocol.mention_idle_subset([name], settings)
    data = protocol.catalog_of(settings).open(site).replace(name=name)
    report = protocol.for_training(data, settings)
    with _turn(folder, name) as unfinished:
        opened = _ready_for(name, folder, config, given)  # Another writer may have come first.
        changes.prepare(opened)
        if opened.sites and opened.method.traits.one_network:
            progress.say(
                f"warning: {settings.method} changes its whole network, so once {name} is learned, "
                "galleries made with this model must be indexed again."
            )
        # A checkpoint is of use only to the very same job.
        earlier = [revision.sha256 for revision in opened.newest.values()]
        job = files.fingerprint([opened.settings.in_effect(), report.fingerprint, earlier])
        trainer = Trainer(name, unfinished / job, settings.checkpoint_seconds)
        if steps := trainer.saved_steps():
            progress.say(f"Resuming from step {steps}.")
        progress.say(
            f"Learning {name}: {report.data.classes:,} people, {len(report.data.train):,} images."
        )
        changes.learn(opened, name, [report], trainer)
        _discard(folder, name)
        return sites(opened)[-1]


@retried
def sites(model: ModelLike) -> list[dict[str, Any]]:
    """The model's sites, in the order they were learned."""
    opened = Model.open(model)
    return [
        {
            "name": name,
            "people": revision.facts["people"],
            "images": revision.facts["images"],
            "steps": sum(revision.facts["steps"].values()),
            "space": space_of(opened.manifest, name, revision.mixture).fingerprint,
            "twins": opened.twins(name),
        }
        for name, revision in opened.newest.items()
    ]


def remove(model: ModelLike, name: str, *, yes: bool = False) -> None:
    """Deletes a site's adapter, statistics and checkpoints. Without `yes` it only warns."""
    folder = model.folder if isinstance(model, Model) else files.local(model, "the model")
    begun = any(path.exists() for path in _unfinished(folder, name))
    # The first site's checkpoints can be there without a model.
    opened = None if begun and not model_folder.read_manifest(folder) else Model.open(model)
    if opened and not begun and name not in opened.sites:
        if yes:
            model_folder.sweep(folder)
        opened.revision(name)
    if opened:
        changes.require_removable(opened, name)
    consequence = (
        f"removing {name!r} cannot be undone. Its galleries stop working, and so do galleries of "
        "unknown sites, which average all adapters"
    )
    if not yes:
        raise LreidError(f"{consequence}; add --yes to go ahead")
    files.require_writable(folder / model_folder.MANIFEST)
    progress.say(f"warning: {consequence}.")
    with _turn(folder, name) as unfinished:
        if opened:
            changes.require_removable(opened, name)
            unfinished.mkdir(exist_ok=True)  # After a kill, it lets the same command finish.
            changes.forget(opened, name)
        _discard(folder, name)


def _ready_for(name: str, folder: Path, config: ConfigLike | None, given: dict[str, Any]) -> Model:
    manifest = model_folder.read_manifest(folder)
    if manifest and config is None:
        opened = Model.open(folder, given)
    else:
        own_method = {"method": manifest.settings["method"]} if manifest else {}
        loaded = load_settings("default" if config is None else config)
        opened = Model(folder, loaded.changed(own_method | given))
    opened.settings.require_used(given, LEARNING)
    if name in opened.sites:
        _discard(folder, name)  # A kill may have come between learning it and this.
        raise LreidError(
            f"{folder} has already learned {name!r}; choose another name, or remove that site first"
        )
    if opened.sites and opened.method.traits.joint:
        raise LreidError(
            f"the method {opened.settings.method} learns all its sites at once, so {folder} takes "
            "no more; run python -m lreid_jax.main with all of them in --config.domains"
        )
    return opened


def _unfinished(folder: Path, name: str) -> tuple[Path, Path]:
    """Where a site's checkpoints are: beside the model, or inside it if that is not writable."""
    real, own = folder.resolve(), files.fingerprint(name)
    return real.with_name(f"{real.name}.learning") / own, real / ".learning" / own


@contextlib.contextmanager
def _turn(folder: Path, name: str) -> Iterator[Path]:
    """Waits until no other process learns or removes a site, and gives its checkpoints' folder."""
    beside, inside = _unfinished(folder, name)
    place = beside if files.can_write_in(beside.parent) and not inside.exists() else inside
    try:
        with files.locked(place.parent, transient=True):
            yield place
    finally:
        with contextlib.suppress(OSError):  # Unless it holds something.
            place.parent.rmdir()


def _discard(folder: Path, name: str) -> None:
    for path in _unfinished(folder, name):
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(path)
