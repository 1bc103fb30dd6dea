"""AKA (Pu et al., 2021): LwF with a knowledge graph that is carried from site to site."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from lreid_jax.methods.tuned import Tuned
from lreid_jax.settings.general import MODEL, ForScores
from lreid_jax.settings.schema import Rule

if TYPE_CHECKING:
    import numpy as np

    from lreid_jax.data.crops import Crops
    from lreid_jax.inference.encoder import Encoder
    from lreid_jax.methods.tuned.composed import Term
    from lreid_jax.methods.tuned.knowledge import Plasticity
    from lreid_jax.store.model_folder import Revision


@dataclasses.dataclass(frozen=True)
class Aka(Tuned):
    form: Annotated[str, Rule(MODEL, choices=("code", "paper"))] = "code"  # Of graphs and losses.
    vertices: Annotated[int, Rule(MODEL, low=1, high=4096)] = 64
    plasticity: float = 1.0
    stability: float = 5e-4
    detach: bool = True  # No gradient flows from the graphs into the backbone.
    # At the authors' 1, the graph adds noise as large as the features for about 2,000 steps.
    kernel_scale: Annotated[float, Rule(MODEL, implied=1.0)] = 0.01
    # The graph's rate is constant, and falls by this factor for each site. At 0 it is the heads'.
    graph_decay: Annotated[float, Rule(high=1, implied=0.0)] = 0.0
    fused_scores: ForScores = False  # Score the fused features, which depend on their batch.

    distils = True

    def terms(self) -> list[Term]:
        from lreid_jax.methods.tuned.knowledge import Stability
        from lreid_jax.methods.tuned.terms import Distillation, Identity

        distillation = Distillation(**vars(self.cnn.distillation))
        return [Identity(), distillation, self._plasticity(), Stability(self.stability, self.form)]

    def embed_for_scores(
        self, encoder: Encoder, crops: Crops, revisions: Sequence[Revision], batch_size: int
    ) -> np.ndarray:
        if not (self.fused_scores and revisions):
            return encoder(crops)
        return self._plasticity().fused_in_batches(encoder, crops, revisions, batch_size)

    def _plasticity(self) -> Plasticity:
        from lreid_jax.methods.tuned.knowledge import Plasticity

        shape = self.form, self.vertices, self.detach
        return Plasticity(self.plasticity, *shape, self.kernel_scale, self.graph_decay)
