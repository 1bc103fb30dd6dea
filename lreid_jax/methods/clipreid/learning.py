"""CLIP-ReID's two stages, of which the second tunes the whole image tower."""

import dataclasses
from collections.abc import Sequence

from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, PyTree

from lreid_jax.backbones.pretrained import Pretrained
from lreid_jax.backbones.protocol import Backbone, Features
from lreid_jax.methods.clipreid import ClipReID
from lreid_jax.methods.clipreid.objectives import ImageObjective, new_heads
from lreid_jax.methods.clipreid.prompts import describe_people
from lreid_jax.methods.one_network import as_arrays, stored_network
from lreid_jax.runtime.precision import cast_kernels
from lreid_jax.store.model_folder import Revision
from lreid_jax.training.image_stage import IMAGE_STAGE, augmentation, image_stage
from lreid_jax.training.task import NEW, Lesson, Task


def _joined(params: PyTree) -> PyTree:
    """Biases train as a group of their own, for their higher rate."""
    return unflatten_dict(params["backbone"] | params["biases"], sep=".")


@dataclasses.dataclass(frozen=True)
class ThroughWholeTower:
    backbone: Backbone

    def __call__(self, params: PyTree, frozen: PyTree, images: Array) -> Features:
        return self.backbone.features(_joined(params), images)


def learn(
    method: ClipReID, pretrained: Pretrained, task: Task, earlier: Sequence[Revision]
) -> Lesson:
    backbone, tower = pretrained.backbone, stored_network(earlier) if earlier else pretrained.params
    people, curves = describe_people(
        method.prompts,
        method.weight_decay,
        pretrained,
        task,
        lambda: cast_kernels(tower, backbone.dtype),
    )
    start = flatten_dict(tower, sep=".")
    params = {
        "backbone": {name: x for name, x in start.items() if not name.endswith("bias")},
        "biases": {name: x for name, x in start.items() if name.endswith("bias")},
        "heads": new_heads(tower, task.data.classes, task.slots, task.rng("heads")),
    }
    augment = augmentation(method, backbone, task.settings.pad)
    objective = ImageObjective(ThroughWholeTower(backbone), augment, method.triplet == "directions")
    trained = task.trainer.train(image_stage(task, method, objective, params, lambda: people))
    curves[IMAGE_STAGE] = trained.curves
    return Lesson(as_arrays(_joined(trained.params)), {NEW: [1.0]}, curves)
