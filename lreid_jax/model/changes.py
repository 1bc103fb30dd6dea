"""Adding a revision to a model, and taking a site out of it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from lreid_jax.data.checks import Report
from lreid_jax.data.splitting import pooled
from lreid_jax.model import trained_people
from lreid_jax.model.model import Model
from lreid_jax.runtime import progress
from lreid_jax.runtime.errors import LreidError, some
from lreid_jax.settings.schema import Scope
from lreid_jax.store import model_folder
from lreid_jax.store.model_folder import PEOPLE, SITES, Blob, Manifest, Revision
from lreid_jax.training.image_stage import IMAGE_STAGE
from lreid_jax.training.loop import Trainer
from lreid_jax.training.step import TOTAL
from lreid_jax.training.task import NEW, Lesson, Task

CURVE_POINTS = 100


def prepare(model: Model) -> None:
    """Raises whatever would otherwise stop training later."""
    if model.settings.batch_size % jax.device_count():
        raise LreidError(
            f"batch_size {model.settings.batch_size} is the total over {jax.device_count()} "
            "devices, which do not divide it; choose a multiple"
        )
    for revision in model.newest.values():
        revision.read("nothing but its hash")
    model.method.prepare(model.pretrained)


def learn(
    model: Model,
    name: str,
    checked: Sequence[Report],
    trainer: Trainer,
    run_people: Sequence[int] = (),
) -> None:
    """Learns one dataset, or the pool of several. The folder changes only once that is done."""
    before, traits, datasets = model.manifest, model.method.traits, [x.data for x in checked]
    earlier = before.revisions if before else ()
    data = (pooled(name, datasets) if len(datasets) > 1 else datasets[0]).replace(name=name)
    people = run_people or [data.classes]
    task = Task(data, model.settings, trainer, len(earlier), people, len(datasets))
    lesson = model.method.learn(model.pretrained, task, list(model.newest.values()))

    content, sha256 = model_folder.pack(lesson.arrays)
    digests, their_hash = model_folder.pack(trained_people.digests(checked))
    file, people_file = Blob(model.folder, SITES, sha256), Blob(model.folder, PEOPLE, their_hash)
    mixture = {sha256 if key == NEW else key: x for key, x in lesson.mixture.items()}
    used = model.settings.in_effect(Scope.MODEL, Scope.TRAINING)
    facts = {"settings": used, **_facts(task, checked, lesson)}
    if traits.one_network:
        earlier = tuple(dataclasses.replace(x, file=file, mixture=mixture) for x in earlier)
    weights = {setting: model.pretrained.weights(setting) for setting in traits.networks}
    after = Manifest(
        # The first site's settings stay, so that no later call changes how it is embedded.
        (before.settings if before else used) | {key: x.pin.source for key, x in weights.items()},
        {setting: x.pin for setting, x in weights.items()},
        model.pretrained.backbone.preprocessing,
        (*earlier, Revision(name, file, mixture, lesson.twins, facts, people_file)),
    )
    drawn = {model.folder / x.pin.file: x.content for x in weights.values() if x.content}
    new_files = drawn | {file.path: content, people_file.path: digests}
    model_folder.commit(model.folder, before, after, new_files)
    if lesson.twins:
        progress.say(
            f"warning: {name} is learned, but its images cannot be told from those of "
            f"{some(lesson.twins)}; commands that would have to choose will ask for --site."
        )


def require_removable(model: Model, site: str) -> None:
    revisions = model.revisions
    own = {revision.sha256 for revision in revisions if revision.site == site}
    later = [x.site for x in revisions if x.site != site and own & x.mixture.keys()]
    if later and model.method.traits.one_network:
        raise LreidError(
            f"the method {model.settings.method} learns all sites into one network, from which "
            f"{site!r} cannot be taken out; learn the other sites into a new model"
        )
    if later:
        raise LreidError(
            f"{some(later)} trained on a mixture that includes {site!r}; remove those sites first"
        )


def forget(model: Model, site: str) -> None:
    """With all its revisions."""
    if before := model.manifest:
        rest = tuple(
            dataclasses.replace(other, twins=tuple(twin for twin in other.twins if twin != site))
            for other in before.revisions
            if other.site != site
        )
        model_folder.commit(model.folder, before, dataclasses.replace(before, revisions=rest), {})


def _facts(task: Task, checked: Sequence[Report], lesson: Lesson) -> dict[str, Any]:
    return {
        "benchmarks": [report.data.benchmark for report in checked if report.data.benchmark],
        "fingerprints": [report.fingerprint for report in checked],
        "people": task.data.classes,
        "images": len(task.data.train),
        "steps": {stage: len(curves[TOTAL]) for stage, curves in lesson.curves.items()},
        "first_loss": lesson.curves.get(IMAGE_STAGE, {TOTAL: [None]})[TOTAL][0],
        "curves": {
            stage: {name: _thinned(values) for name, values in curves.items()}
            for stage, curves in lesson.curves.items()
        },
    }


def _thinned(values: Sequence[float]) -> list[float]:
    pieces = np.array_split(np.array(values), min(CURVE_POINTS, len(values)))
    return [float(f"{piece.mean():.4g}") for piece in pieces]
