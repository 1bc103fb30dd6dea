"""What AKA and its baselines share: they differ only in their list of loss terms."""

import abc
import functools
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import PyTree

from lreid_jax import devices
from lreid_jax.data.augmentation import Augmentation
from lreid_jax.methods.base import CLASS_MULTIPLE, Encoder, LearnedSite, Lesson, Mixture, Task
from lreid_jax.methods.image_stage import IMAGE_STAGE, image_stage
from lreid_jax.methods.one_network import OneNetwork, network_lesson, stored_network
from lreid_jax.models.batch_norm import NORM_EPSILON
from lreid_jax.models.precision import cast_kernels, product_dtype
from lreid_jax.models.resnet import ResNet
from lreid_jax.models.resnet_weights import RESNET, architecture, read_resnet
from lreid_jax.training.composed import NECK, ComposedObjective, Term

MOMENTS = ("mean", "variance")
NECK_MULTIPLE = 16
LARGEST_ERASED_BOX = 0.4


class ResNetMethod(OneNetwork):
    """The stored network has the trained groups, and `running`: the batch norms' moments."""

    networks = (RESNET,)
    preprocessing = ResNet.preprocessing

    @abc.abstractmethod
    def terms(self) -> list[Term]: ...

    def prepare(self) -> None:
        _ = self._pretrained

    def learn(self, task: Task) -> Lesson:
        resnet, terms, learned = self._pretrained[0], self.terms(), task.learned
        before = stored_network(learned) if learned else self._first_network()
        keeps_classes = any(term.needs_old_classes for term in terms)
        heads, frozen = self._heads(task, before["heads"] if keeps_classes else None)
        params = {"backbone": before["backbone"], "heads": heads}
        for term in terms:
            own = term.new_params(resnet.width, task.rng(type(term).__name__))
            params |= {group: before.get(group, value) for group, value in own.items()}
        active = tuple(term for term in terms if learned or not term.needs_teacher)
        frozen["teacher"] = None
        if any(term.needs_teacher for term in active):
            frozen["teacher"] = params | {
                "backbone": cast_kernels(params["backbone"], resnet.dtype)
            }
        augment = Augmentation(
            pad=self.config.pad,
            preprocessing=self.preprocessing,
            largest_box=LARGEST_ERASED_BOX,
            fill=self.preprocessing.mean,  # AKA's code writes it after normalising.
            **self.own.augment,
        )
        stage = image_stage(
            self,
            task,
            ComposedObjective(resnet, augment, active),
            params,
            lambda: frozen,
            before["running"] | {NECK: _new_neck(resnet.width)},
            0 if self.own.restart else len(learned) * self.config.epochs,
        )
        params, running, curves = task.trainer.train(stage)

        kept = frozen["all_classes"] if keeps_classes else 0
        heads = {
            "classifier": params["heads"]["classifier"][:kept],
            "neck_of": frozen["neck_of"][:kept],
            "scales": params["heads"]["scales"][: frozen["neck_of"].max() + 1],
        }
        network = params | {"heads": heads, "running": running}
        return network_lesson(task, network, {IMAGE_STAGE: curves})

    def encoder(
        self, mixture: Mixture, learned: Sequence[LearnedSite], dtype: str | None = None
    ) -> Encoder:
        """The embedding is the output of the newest neck."""
        network = stored_network(learned) if mixture else self._first_network()
        resnet = architecture(network["backbone"], dtype or product_dtype(self.config.precision))
        running = network["running"]
        tower = {name: unit | running[name] for name, unit in network["backbone"].items()}
        newest_scale = network["heads"]["scales"][0] if mixture else 1
        params = {
            "tower": cast_kernels(tower, resnet.dtype),
            "centre": running[NECK]["mean"],
            "projection": np.diag(newest_scale / np.sqrt(running[NECK]["variance"] + NORM_EPSILON)),
        }
        return Encoder(resnet, jax.device_put(params))

    @functools.cached_property
    def _pretrained(self) -> tuple[ResNet, PyTree]:
        return read_resnet(self.weights(RESNET), product_dtype(self.config.precision))

    def _first_network(self) -> PyTree:
        resnet, units = self._pretrained
        running = {name: {part: unit[part] for part in MOMENTS} for name, unit in units.items()}
        return {
            "backbone": {
                name: {part: x for part, x in unit.items() if part not in MOMENTS}
                for name, unit in units.items()
            },
            "running": running | {NECK: _new_neck(resnet.width)},
            "heads": None,
        }

    def _heads(self, task: Task, earlier: PyTree) -> tuple[PyTree, PyTree]:
        """A new neck and classifier in front of any earlier ones, and what their rows are."""
        classes, width = task.site.classes, self._pretrained[0].width
        classifier = task.rng("heads").normal(0, 0.001, (classes, width)).astype(np.float32)
        scales, neck_of, slots = (
            np.ones((1, width), np.float32),
            np.zeros(classes, np.int32),
            task.slots,
        )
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


def _new_neck(width: int) -> PyTree:
    return {"mean": np.zeros(width, np.float32), "variance": np.ones(width, np.float32)}
