"""AKA's two losses on its knowledge graph."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from lreid_jax.data.crops import Crops
from lreid_jax.inference.encoder import Encoder, features_of
from lreid_jax.inference.readouts import Part, unit
from lreid_jax.methods.one_network import stored_network
from lreid_jax.methods.tuned import graph
from lreid_jax.methods.tuned.composed import Pass, Term
from lreid_jax.store.model_folder import Revision
from lreid_jax.training import losses
from lreid_jax.training.step import WATCHED


@dataclasses.dataclass(frozen=True)
class Plasticity(Term):
    """A triplet loss on features that are fused with what the graphs make of them."""

    weight: float
    form: str  # "code" or "paper".
    vertices: int
    detach: bool
    kernel_scale: float = 1.0
    decay: float = 0.0

    def new_params(self, width: int, rng: np.random.Generator) -> dict[str, PyTree]:
        return {"graph": graph.new_graph(self.vertices, width, self.form, rng, self.kernel_scale)}

    def own_rates(self, head_rate: float, earlier_sites: int) -> dict[str, float]:
        return {"graph": head_rate * self.decay**earlier_sites} if self.decay else {}

    def fuse(
        self,
        params: PyTree,
        features: Float[Array, "batch width"],
        dropout_key: Array | None = None,
    ) -> tuple[Array, Array]:
        """The fused features, and the graphs' part in them."""
        given = jax.lax.stop_gradient(features) if self.detach else features
        if self.form == "code":
            # The features pass by the graphs, so this form trains the backbone even if detached.
            added = graph.code_form(params, given, dropout_key)
            return features + added, added
        added = graph.paper_form(params, given)
        return (given + added) / 2, added

    def fused_in_batches(
        self, encoder: Encoder, crops: Crops, revisions: Sequence[Revision], size: int
    ) -> Float[np.ndarray, "crops width"]:
        """Unit vectors that depend on each other, so they serve only for scores."""
        fuse = jax.jit(lambda params, features: unit(self.fuse(params, features)[0]))
        pooled, params = Part(encoder.backbone), jax.device_put(stored_network(revisions, "graph"))
        features = features_of(crops, pooled, encoder.params["tower"], encoder.size, "embedding")
        # Files are sorted by person, so batches in their order would give the labels away.
        order = np.random.default_rng(0).permutation(len(crops))
        for rows in np.split(order, range(size, len(order), size)):
            features[rows] = fuse(params, features[rows])
        return features

    def __call__(self, seen: Pass) -> dict[str, Array]:
        features, key = seen.student.features, jax.random.key(seen.seed)
        fused, added = self.fuse(seen.student.params["graph"], features, key)
        positive, negative = losses.hardest_distances(fused, seen.labels)
        if self.form == "code":
            gap = jax.nn.softplus(positive) - jax.nn.softplus(negative)
            loss = jax.nn.relu(gap + losses.TRIPLET_MARGIN)
        else:
            loss = jax.nn.softplus(positive - negative)
        return {
            "plasticity": self.weight * loss.mean(),
            f"{WATCHED}cosine of features and graph output": jnp.vecdot(
                unit(features), unit(added)
            ).mean(),
        }


@dataclasses.dataclass(frozen=True)
class Stability(Term):
    """Holds the vertices near where the last site left them."""

    weight: float
    form: str

    needs_teacher = True

    def __call__(self, seen: Pass) -> dict[str, Array]:
        now, before = (x.params["graph"]["vertices"] for x in (seen.student, seen.teacher))
        if self.form == "code":
            loss = jnp.sum((unit(now) - unit(before)) ** 2, axis=1)
        else:
            # The floor keeps the root's gradient finite at the first step, when both are equal.
            loss = jax.nn.softplus(
                jnp.sqrt(jnp.maximum(jnp.sum((now - before) ** 2, axis=1), 1e-12))
            )
        return {"stability": self.weight * loss.mean()}
