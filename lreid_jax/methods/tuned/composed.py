"""The objective of AKA and its baselines: one forward pass, and any list of loss terms on it."""

import abc
import dataclasses
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from lreid_jax.backbones.batch_norm import standardise
from lreid_jax.backbones.protocol import Backbone, BatchNormed
from lreid_jax.methods.tuned.network import NECK
from lreid_jax.training import losses
from lreid_jax.training.augmentation import Augmentation


class Outputs(NamedTuple):
    """A network's view of the whole batch, and its parameters by group."""

    features: Float[Array, "batch width"]  # Pooled, before the neck.
    logits: Float[Array, "batch slots"]  # This site's people, then earlier ones, then padding.
    params: PyTree


class Pass(NamedTuple):
    """All that a term can look at."""

    student: Outputs
    # The network as it was before this site. Only terms that set `needs_teacher` may read it.
    teacher: Outputs
    labels: Int[Array, "batch"]
    classes: Int[Array, ""]  # This site's.
    old: Bool[Array, "slots"]  # The logits of earlier sites' people.
    seed: Array  # Another at every step.


@dataclasses.dataclass(frozen=True)
class Term(abc.ABC):
    """A part of the loss. Its fields must be hashable, so that sites share a compilation."""

    needs_teacher: ClassVar[bool] = False  # Then the first site does without it.
    needs_old_classes: ClassVar[bool] = False  # Then their classifiers are kept and trained on.

    def new_params(self, width: int, rng: np.random.Generator) -> dict[str, PyTree]:
        """Groups of parameters of its own, which are trained and carried from site to site."""
        return {}

    def own_rates(self, head_rate: float, earlier_sites: int) -> dict[str, float]:
        """Constant rates for those groups. Without one, a group follows the heads' schedule."""
        return {}

    @abc.abstractmethod
    def __call__(self, seen: Pass) -> dict[str, Array]:
        """Weighted losses by name."""


@dataclasses.dataclass(frozen=True)
class ComposedObjective:
    backbone: Backbone
    augment: Augmentation
    terms: tuple[Term, ...]

    def encode(self, params: PyTree, frozen: PyTree, shard: PyTree) -> tuple[PyTree, PyTree]:
        images, real = self.augment(shard["pixels"], shard["seeds"]), shard["real"]

        def forward(params: PyTree) -> tuple[tuple[Array, Array], PyTree]:
            if isinstance(self.backbone, BatchNormed):
                features, moments = self.backbone.in_training(params["backbone"], images, real)
            else:
                features, moments = self.backbone.features(params["backbone"], images).pooled, {}
            standardised, neck = standardise(features, real)
            return (features, standardised), {**moments, NECK: neck}

        student, moments = forward(params)
        # As in AKA's code, the teacher's batch norms use the batch's own moments too.
        return (student, frozen["teacher"] and forward(frozen["teacher"])[0]), moments

    def losses(
        self, params: PyTree, frozen: PyTree, encoded: PyTree, whole: PyTree
    ) -> dict[str, Array]:
        def outputs(params: PyTree, features: Array, standardised: Array) -> Outputs:
            # The sites' necks differ only in their scales, which go into their classifiers.
            heads = params["heads"]
            classifier = heads["classifier"] * heads["scales"][frozen["neck_of"]]
            return Outputs(features, losses.similarities(standardised, classifier), params)

        (student, teacher), slots = encoded, jnp.arange(len(frozen["neck_of"]))
        seen = Pass(
            outputs(params, *student),
            teacher and outputs(frozen["teacher"], *teacher),
            whole["labels"],
            frozen["classes"],
            (frozen["classes"] <= slots) & (slots < frozen["all_classes"]),
            whole["seed"],
        )
        return {name: value for term in self.terms for name, value in term(seen).items()}
