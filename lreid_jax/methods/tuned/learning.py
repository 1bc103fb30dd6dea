"""Tuning the whole network on one site, with a new neck and classifier."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import PyTree

from lreid_jax.backbones.pretrained import Pretrained
from lreid_jax.methods.one_network import as_arrays
from lreid_jax.methods.tuned import Tuning
from lreid_jax.methods.tuned.composed import ComposedObjective, Term
from lreid_jax.methods.tuned.network import NECK, new_neck, newest_network
from lreid_jax.runtime import devices
from lreid_jax.runtime.precision import cast_kernels
from lreid_jax.store.model_folder import Revision
from lreid_jax.training.image_stage import IMAGE_STAGE, augmentation, image_stage
from lreid_jax.training.task import CLASS_MULTIPLE, NEW, Lesson, Task

NECK_MULTIPLE = 16
LARGEST_ERASED_BOX = 0.4


def learn(
    own: Tuning,
    terms: Sequence[Term],
    pretrained: Pretrained,
    task: Task,
    earlier: Sequence[Revision],
) -> Lesson:
    backbone, before = pretrained.backbone, newest_network(pretrained, earlier)
    keeps_classes = any(term.needs_old_classes for term in terms)
    heads, frozen = _heads(task, backbone.width, before["heads"] if keeps_classes else None)
    params, own_rates = {"backbone": before["backbone"], "heads": heads}, dict[str, float]()
    for term in terms:
        new = term.new_params(backbone.width, task.rng(type(term).__name__))
        params |= {group: before.get(group, value) for group, value in new.items()}
        own_rates |= term.own_rates(own.head_rate, len(earlier))
    active = tuple(term for term in terms if earlier or not term.needs_teacher)
    frozen["teacher"] = None
    if any(term.needs_teacher for term in active):
        frozen["teacher"] = params | {"backbone": cast_kernels(params["backbone"], backbone.dtype)}
    augment = dataclasses.replace(
        augmentation(own, backbone, task.settings.pad),
        largest_box=LARGEST_ERASED_BOX,
        fill=backbone.preprocessing.mean,  # AKA's code writes it after normalising.
    )
    stage = image_stage(
        task,
        own,
        ComposedObjective(backbone, augment, active),
        params,
        lambda: frozen,
        before["running"] | {NECK: new_neck(backbone.width)},
        0 if own.restart else len(earlier) * task.settings.epochs,
    )
    rates = stage.rates | {group: np.full(stage.steps, x) for group, x in own_rates.items()}
    params, running, curves = task.trainer.train(dataclasses.replace(stage, rates=rates))

    kept = frozen["all_classes"] if keeps_classes else 0
    heads = {
        "classifier": params["heads"]["classifier"][:kept],
        "neck_of": frozen["neck_of"][:kept],
        "scales": params["heads"]["scales"][: frozen["neck_of"].max() + 1],
    }
    network = params | {"heads": heads, "running": running}
    return Lesson(as_arrays(network), {NEW: [1.0]}, {IMAGE_STAGE: curves})


def _heads(task: Task, width: int, earlier: PyTree) -> tuple[PyTree, PyTree]:
    """A new neck and classifier in front of any earlier ones, and what their rows are."""
    classes, slots = task.data.classes, task.slots
    classifier = task.rng("heads").normal(0, 0.001, (classes, width)).astype(np.float32)
    scales, neck_of = np.ones((1, width), np.float32), np.zeros(classes, np.int32)
    if earlier is not None:
        classifier = np.concatenate([classifier, earlier["classifier"]])
        scales = np.concatenate([scales, earlier["scales"]])
        neck_of = np.concatenate([neck_of, earlier["neck_of"] + 1])
        slots = devices.round_up(max(len(classifier), sum(task.run_people)), CLASS_MULTIPLE)
    heads = {
        "classifier": devices.pad_rows(classifier, slots),
        "scales": devices.pad_rows(scales, devices.round_up(len(scales), NECK_MULTIPLE)),
    }
    return heads, {
        "classes": np.int32(classes),
        "all_classes": np.int32(len(classifier)),
        "neck_of": devices.pad_rows(neck_of, slots),
    }
