"""CLIP-ReID (Li et al., 2023) on each site in turn, with nothing to hold off forgetting."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lreid_jax.methods.protocol import Traits
from lreid_jax.settings.recipe import Amount, NativeInput, Prompts, Recipe, Triplet

if TYPE_CHECKING:
    from lreid_jax.backbones.pretrained import Pretrained
    from lreid_jax.inference.encoder import Encoder
    from lreid_jax.inference.routing import Router
    from lreid_jax.store.model_folder import Mixture, Revision
    from lreid_jax.training.task import Lesson, Task


@dataclasses.dataclass(frozen=True)
class ClipReID(Recipe):
    native_input: NativeInput = False
    prompts: Prompts = Prompts()
    triplet: Triplet = "directions"
    rate: Amount = 2e-5

    @property
    def traits(self) -> Traits:
        return Traits(native_input=self.native_input, one_network=True, ignores=("test_probe",))

    def prepare(self, pretrained: Pretrained) -> None:
        from lreid_jax.methods.clipreid.prompts import prepare

        prepare(self.prompts, pretrained)

    def learn(self, pretrained: Pretrained, task: Task, earlier: Sequence[Revision]) -> Lesson:
        from lreid_jax.methods.clipreid.learning import learn

        return learn(self, pretrained, task, earlier)

    def router(self, pretrained: Pretrained, revisions: Sequence[Revision]) -> Router:
        from lreid_jax.methods.one_network import to_newest

        return to_newest(revisions)

    def encoder(
        self, pretrained: Pretrained, revisions: Sequence[Revision], mixture: Mixture
    ) -> Encoder:
        from lreid_jax.inference.encoder import Encoder
        from lreid_jax.inference.readouts import plain_head
        from lreid_jax.methods.one_network import stored_network

        tower = stored_network(revisions) if mixture else pretrained.params
        return Encoder(pretrained.backbone, {"tower": tower, **plain_head(tower)}, pretrained.size)
