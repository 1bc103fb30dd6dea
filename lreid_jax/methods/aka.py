"""AKA (Pu et al., 2021): LwF with a knowledge graph that is carried from site to site."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

from lreid_jax.data.images import Images
from lreid_jax.methods.base import Encoder, LearnedSite
from lreid_jax.methods.baselines import LwF
from lreid_jax.methods.one_network import stored_network
from lreid_jax.models.features import Final, unit
from lreid_jax.training.composed import Term
from lreid_jax.training.knowledge import Plasticity, Stability


class Aka(LwF):
    fixed_settings = ("aka.form", "aka.vertices")

    def terms(self) -> list[Term]:
        aka = self.config.aka
        return [*super().terms(), self._plasticity, Stability(aka.stability, aka.form)]

    def embed_for_scores(
        self, encoder: Encoder, images: Images, learned: Sequence[LearnedSite]
    ) -> Float[np.ndarray, "images dimensions"]:
        if not (self.config.aka.fused_scores and learned):
            return self.embed(encoder, images)

        @jax.jit
        def fuse(graph: PyTree, features: Array) -> Array:
            return unit(self._plasticity.fuse(graph, features)[0])

        features = self.features(Final(encoder.tower), encoder.params["tower"], images, "embedding")
        graph = jax.device_put(stored_network(learned, "graph"))
        # Files are sorted by person, so batches in their order would give the labels away.
        order, size = np.random.default_rng(0).permutation(len(images)), self.config.batch_size
        for rows in np.split(order, range(size, len(order), size)):
            features[rows] = fuse(graph, features[rows])
        return features

    @property
    def _plasticity(self) -> Plasticity:
        aka = self.config.aka
        return Plasticity(aka.plasticity, aka.form, aka.vertices, aka.detach)
