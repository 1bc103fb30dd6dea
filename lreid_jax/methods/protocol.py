"""What every method offers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from lreid_jax.backbones.pretrained import Pretrained
    from lreid_jax.inference.encoder import Encoder
    from lreid_jax.inference.routing import Router
    from lreid_jax.store.model_folder import Mixture, Revision
    from lreid_jax.training.task import Lesson, Task


class Traits(NamedTuple):
    # The settings that name its pretrained networks, the backbone first.
    networks: tuple[str, ...] = ("backbone",)
    native_input: bool = True
    is_sure_of_sites: bool = False  # Whether its routes say which sites are `present`.
    one_network: bool = False  # Whether each lesson takes the place of all earlier ones.
    joint: bool = False  # Whether it is given all sites of a run at once, as one.
    ignores: tuple[str, ...] = ()  # How the names of shared settings start that it does not read.


class Method(Protocol):
    """A frozen dataclass of settings. It keeps no state: it is handed the revisions so far.

    One that also has `embed_for_scores(encoder, crops, revisions, batch_size)` is scored by that.
    """

    @property
    def traits(self) -> Traits: ...

    def prepare(self, pretrained: Pretrained) -> None:
        """Loads all that `learn` needs, so that a fault shows before any training."""

    def learn(self, pretrained: Pretrained, task: Task, earlier: Sequence[Revision]) -> Lesson: ...

    def router(self, pretrained: Pretrained, revisions: Sequence[Revision]) -> Router: ...

    def encoder(
        self, pretrained: Pretrained, revisions: Sequence[Revision], mixture: Mixture
    ) -> Encoder:
        """`revisions` are those of the mixture. The empty one is the pretrained model."""
