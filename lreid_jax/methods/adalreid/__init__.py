"""AdalReID (Qian et al., 2024): an adapter per site, mixed by Wasserstein distance."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from lreid_jax.methods.protocol import Traits
from lreid_jax.selection.schedules import SCHEDULES
from lreid_jax.settings.general import MODEL
from lreid_jax.settings.recipe import LoraShape, NativeInput, Prompts, Recipe, Triplet
from lreid_jax.settings.schema import Rule, Step

if TYPE_CHECKING:
    from lreid_jax.backbones.pretrained import Pretrained
    from lreid_jax.inference.encoder import Encoder
    from lreid_jax.inference.routing import Router
    from lreid_jax.store.model_folder import Mixture, Revision
    from lreid_jax.training.task import Lesson, Task

SELECTING = Step.TRAIN | Step.ROUTE


@dataclasses.dataclass(frozen=True)
class Selector:
    schedule: Annotated[str, Rule(steps=SELECTING, choices=tuple(SCHEDULES))] = "cosine"
    span: Annotated[float, Rule(steps=SELECTING)] = 0.5  # The paper's a.
    # Its b, and the temperature of the schedule "fixed".
    floor: Annotated[float, Rule(steps=SELECTING, low=1e-9)] = 0.1
    learned: Annotated[bool, Rule(MODEL)] = False
    image_size: Annotated[int, Rule(MODEL, low=75, high=1024)] = 299
    statistics_images: int = 2048  # For both limits, 0 means none.
    probe_images: Annotated[int, Rule(steps=SELECTING)] = 512


@dataclasses.dataclass(frozen=True)
class AdalReID(Recipe):
    native_input: NativeInput = False
    lora: LoraShape = LoraShape(64, 256.0, ("q", "k", "v", "output"))
    prompts: Prompts = Prompts()
    triplet: Triplet = "directions"
    selector: Selector = Selector()

    @property
    def traits(self) -> Traits:
        return Traits(("backbone", "inception"), self.native_input)

    def prepare(self, pretrained: Pretrained) -> None:
        from lreid_jax.methods.adalreid.inference import inception
        from lreid_jax.methods.clipreid.prompts import prepare

        prepare(self.prompts, pretrained)
        inception(pretrained)

    def learn(self, pretrained: Pretrained, task: Task, earlier: Sequence[Revision]) -> Lesson:
        from lreid_jax.methods.adalreid.learning import learn

        return learn(self, pretrained, task, earlier)

    def router(self, pretrained: Pretrained, revisions: Sequence[Revision]) -> Router:
        from lreid_jax.methods.adalreid.inference import router

        return router(self.selector, pretrained, revisions)

    def encoder(
        self, pretrained: Pretrained, revisions: Sequence[Revision], mixture: Mixture
    ) -> Encoder:
        from lreid_jax.inference.encoder import Encoder
        from lreid_jax.inference.readouts import plain_head
        from lreid_jax.methods.adapters import adapted

        params = {"tower": pretrained.params, **adapted(self.lora, revisions, mixture)}
        return Encoder(pretrained.backbone, params | plain_head(pretrained.params), pretrained.size)
