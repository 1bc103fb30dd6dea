"""The losses that AKA's baselines are composed of."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array

from lreid_jax.inference.readouts import unit
from lreid_jax.methods.tuned.composed import Pass, Term
from lreid_jax.training import losses


@dataclasses.dataclass(frozen=True)
class Identity(Term):
    """Cross-entropy over this site's people alone."""

    def __call__(self, seen: Pass) -> dict[str, Array]:
        return {"identity": losses.cross_entropy(seen.student.logits, seen.labels, seen.classes)}


@dataclasses.dataclass(frozen=True)
class Triplet(Term):
    def __call__(self, seen: Pass) -> dict[str, Array]:
        return {"triplet": losses.triplet(seen.student.features, seen.labels)}


@dataclasses.dataclass(frozen=True)
class Distillation(Term):
    """LwF: among all people, the student gives the earlier ones the teacher's probabilities."""

    weight: float
    temperature: float

    needs_teacher = needs_old_classes = True

    def __call__(self, seen: Pass) -> dict[str, Array]:
        anyone = seen.old | (jnp.arange(len(seen.old)) < seen.classes)
        target = jnp.exp(_softened(seen.teacher.logits, seen.old, self.temperature))
        guess = _softened(seen.student.logits, anyone, self.temperature)
        entropy = -jnp.sum(target * guess, axis=1).mean()
        return {"distillation": self.weight * self.temperature**2 * entropy}


@dataclasses.dataclass(frozen=True)
class RelaxedDistillation(Term):
    """CRL: distils each image's likeliest earlier people, forgiving more the less sure it was."""

    weight: float
    temperature: float
    neighbours: int
    relaxation: float

    needs_teacher = needs_old_classes = True

    def __call__(self, seen: Pass) -> dict[str, Array]:
        candidates = jnp.where(seen.old, seen.teacher.logits, losses.MASKED)
        _, likeliest = jax.lax.top_k(candidates, min(self.neighbours, len(seen.old)))
        target, guess = (
            _softened(jnp.take_along_axis(x, likeliest, 1), seen.old[likeliest], self.temperature)
            for x in (seen.teacher.logits, seen.student.logits)
        )
        divergence = jnp.sum(jnp.exp(target) * (target - guess), axis=1)
        entropy = -jnp.sum(jnp.exp(target) * target, axis=1)
        excess = self.temperature**2 * divergence - self.relaxation * entropy
        return {"distillation": self.weight * jax.nn.relu(excess).mean()}


@dataclasses.dataclass(frozen=True)
class SimilarityPreservation(Term):
    """SPD: images that the teacher finds alike stay alike."""

    weight: float

    needs_teacher = True

    def __call__(self, seen: Pass) -> dict[str, Array]:
        now, before = (
            unit(losses.similarities(x.features, x.features)) for x in (seen.student, seen.teacher)
        )
        return {"similarity": self.weight * jnp.mean((now - before) ** 2)}


def _softened(logits: Array, among: Array, temperature: float) -> Array:
    """Log-probabilities over the entries in `among`."""
    return jax.nn.log_softmax(jnp.where(among, logits / temperature, losses.MASKED))
