"""AKA's two losses on its knowledge graph."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from lreid_jax.models import graph
from lreid_jax.models.features import unit
from lreid_jax.training import losses
from lreid_jax.training.composed import Pass, Term
from lreid_jax.training.step import WATCHED


@dataclasses.dataclass(frozen=True)
class Plasticity(Term):
    """A triplet loss on features that are fused with what the graphs make of them."""

    weight: float
    form: str  # "code" or "paper".
    vertices: int
    detach: bool

    def new_params(self, width: int, rng: np.random.Generator) -> dict[str, PyTree]:
        return {"graph": graph.new_graph(self.vertices, width, self.form, rng)}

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
