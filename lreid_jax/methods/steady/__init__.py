"""`steady`: each site keeps the model it was learned with, so nothing is ever forgotten.

A recognised site gets its own adapter alone, and an unknown one the average of all, with
patch tokens added to its embedding, since they carry over better to new cameras.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from lreid_jax.methods.protocol import Traits
from lreid_jax.runtime.errors import LreidError
from lreid_jax.settings.general import MODEL, Steps
from lreid_jax.settings.recipe import (
    LAYERS,
    Amount,
    Augment,
    Count,
    LoraShape,
    NativeInput,
    Recipe,
    Share,
)
from lreid_jax.settings.schema import Condition, Rule, Step

if TYPE_CHECKING:
    from lreid_jax.backbones.pretrained import Pretrained
    from lreid_jax.inference.encoder import Encoder
    from lreid_jax.inference.routing import Router
    from lreid_jax.store.model_folder import Mixture, Revision
    from lreid_jax.training.task import Lesson, Task


def _is_coarse(values: Mapping[str, Any]) -> bool:
    return bool(values["steady.coarse.share"] and values["steady.coarse.height"] < values["height"])


SHRINKS = Condition(
    lambda values: _is_coarse(values) or not values["steady.coarse.share"],
    "unless height is greater than steady.coarse.height",
)


@dataclasses.dataclass(frozen=True)
class Coarse:
    """The first steps see images shrunk to `height`, which teach as much for less work."""

    share: Annotated[
        float, Rule(high=0.99, only_if=SHRINKS, implied=0.0, recorded_if=_is_coarse)
    ] = 0.8
    height: Annotated[int, Rule(low=1, high=2048, only_if=SHRINKS, recorded_if=_is_coarse)] = 128


@dataclasses.dataclass(frozen=True)
class Recognition:
    block: Annotated[int, Rule(MODEL, low=1)] = 3
    statistics_images: Count = 1024
    probe_images: Annotated[int, Rule(steps=Step.TRAIN | Step.ROUTE, low=1)] = 128


@dataclasses.dataclass(frozen=True)
class Steady(Recipe):
    native_input: NativeInput = True
    lora: LoraShape = LoraShape(32, 256.0, LAYERS)
    augment: Augment = Augment(erase=0.0, colour=0.3)
    rate: Amount = 2e-4
    warmup: Steps = 20
    coarse: Coarse = Coarse()
    start: Annotated[str, Rule(choices=("average", "previous", "pretrained"))] = "average"
    keep: Share = 0.8  # The share of what training changed that a later adapter keeps.
    whitening: Annotated[float, Rule(high=0.99)] = 0.1  # From 0, none, towards 1, full.
    whitening_images: Count = 1024
    # The weight of patch tokens in an unknown site's embedding.
    halves: Annotated[float, Rule(MODEL)] = 0.7
    recognition: Recognition = Recognition()

    @property
    def traits(self) -> Traits:
        return Traits(native_input=self.native_input, is_sure_of_sites=True)

    def prepare(self, pretrained: Pretrained) -> None:
        if self.recognition.block >= (blocks := pretrained.transformer.blocks):
            raise LreidError(
                f"steady.recognition.block must be below the backbone's {blocks} blocks"
            )

    def learn(self, pretrained: Pretrained, task: Task, earlier: Sequence[Revision]) -> Lesson:
        from lreid_jax.methods.steady.learning import Learning

        return Learning(self, pretrained, task, earlier).lesson()

    def router(self, pretrained: Pretrained, revisions: Sequence[Revision]) -> Router:
        from lreid_jax.methods.steady.inference import router

        return router(self, pretrained, revisions)

    def encoder(
        self, pretrained: Pretrained, revisions: Sequence[Revision], mixture: Mixture
    ) -> Encoder:
        from lreid_jax.methods.steady.inference import encoder

        return encoder(self, pretrained, revisions, mixture)
