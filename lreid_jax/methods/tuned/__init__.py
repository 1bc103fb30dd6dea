"""AKA and its baselines: one network, tuned on site after site under a list of loss terms."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar

from lreid_jax.methods.protocol import Traits
from lreid_jax.settings.general import MODEL, Steps
from lreid_jax.settings.recipe import DROPS, Amount, DropEpochs, Positive, Recipe
from lreid_jax.settings.schema import Rule

if TYPE_CHECKING:
    from lreid_jax.backbones.pretrained import Pretrained
    from lreid_jax.inference.encoder import Encoder
    from lreid_jax.inference.routing import Router
    from lreid_jax.methods.tuned.composed import Term
    from lreid_jax.store.model_folder import Mixture, Revision
    from lreid_jax.training.task import Lesson, Task


@dataclasses.dataclass(frozen=True)
class Distilling:
    weight: float = 1.0
    temperature: Positive = 2.0


@dataclasses.dataclass(frozen=True)
class Tuning(Recipe):
    section: ClassVar[str] = "cnn"

    # The setting that names the network to tune.
    network: Annotated[str, Rule(MODEL, choices=("resnet", "backbone"), implied="resnet")] = (
        "resnet"
    )
    rate: Amount = 3.5e-4
    head_rate: Amount = 3.5e-4
    weight_decay: Amount = 5e-4
    warmup: Steps = 10
    drop_epochs: DropEpochs = (25, 35)
    # Or else `drop_epochs` count from the first site's first epoch.
    restart: Annotated[bool, Rule(only_if=DROPS)] = True
    distillation: Distilling = Distilling()


@dataclasses.dataclass(frozen=True)
class Tuned:
    """All of such a method but its `terms`."""

    cnn: Tuning = Tuning()

    distils: ClassVar[bool] = False  # Whether it reads `cnn.distillation`.
    joint: ClassVar[bool] = False

    def terms(self) -> list[Term]:
        raise NotImplementedError

    @property
    def traits(self) -> Traits:
        unread = {"stride": self.cnn.network == "resnet", "cnn.distillation.": not self.distils}
        ignores = ("test_probe", *(name for name, ignored in unread.items() if ignored))
        return Traits((self.cnn.network,), one_network=True, joint=self.joint, ignores=ignores)

    def prepare(self, pretrained: Pretrained) -> None:
        _ = pretrained.params

    def learn(self, pretrained: Pretrained, task: Task, earlier: Sequence[Revision]) -> Lesson:
        from lreid_jax.methods.tuned.learning import learn

        return learn(self.cnn, self.terms(), pretrained, task, earlier)

    def router(self, pretrained: Pretrained, revisions: Sequence[Revision]) -> Router:
        from lreid_jax.methods.one_network import to_newest

        return to_newest(revisions)

    def encoder(
        self, pretrained: Pretrained, revisions: Sequence[Revision], mixture: Mixture
    ) -> Encoder:
        from lreid_jax.methods.tuned.network import encoder

        return encoder(pretrained, revisions)
