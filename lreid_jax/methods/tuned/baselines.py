"""The methods that AKA is compared with."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Annotated, ClassVar

from lreid_jax.methods.tuned import Tuned
from lreid_jax.runtime.lazy import Lazy
from lreid_jax.settings.schema import Rule

if TYPE_CHECKING:
    from lreid_jax.methods.tuned import terms
    from lreid_jax.methods.tuned.composed import Term
else:
    terms = Lazy("lreid_jax.methods.tuned.terms")


class Sft(Tuned):
    """Sequential fine-tuning."""

    def terms(self) -> list[Term]:
        return [terms.Identity()]


class SftT(Tuned):
    def terms(self) -> list[Term]:
        return [terms.Identity(), terms.Triplet()]


class Joint(Tuned):
    """No lifelong method, but the papers' upper bound."""

    joint, terms = True, Sft.terms


class JointT(Tuned):
    joint, terms = True, SftT.terms


@dataclasses.dataclass(frozen=True)
class Spd(Tuned):
    """Similarity-preserving distillation (Tung and Mori, 2019)."""

    weight: float = 3000.0

    def terms(self) -> list[Term]:
        return [terms.Identity(), terms.SimilarityPreservation(self.weight)]


class LwF(Tuned):
    """Learning without forgetting (Li and Hoiem, 2016)."""

    distils = True

    def terms(self) -> list[Term]:
        return [terms.Identity(), terms.Distillation(**vars(self.cnn.distillation))]


@dataclasses.dataclass(frozen=True)
class Relaxation:
    section: ClassVar[str] = "crl"

    neighbours: Annotated[int, Rule(low=1, high=65536)] = 200
    relaxation: float = 5e-3


@dataclasses.dataclass(frozen=True)
class Crl(Tuned):
    """Continual representation learning (Zhao et al., 2021)."""

    crl: Relaxation = Relaxation()
    distils = True

    def terms(self) -> list[Term]:
        return _relaxed(self, self.crl)


@dataclasses.dataclass(frozen=True)
class CrlT(Tuned):
    crl: Relaxation = Relaxation()
    distils = True

    def terms(self) -> list[Term]:
        return [*_relaxed(self, self.crl), terms.Triplet()]


def _relaxed(method: Tuned, crl: Relaxation) -> list[Term]:
    distillation = terms.RelaxedDistillation(**vars(method.cnn.distillation), **vars(crl))
    return [terms.Identity(), distillation]
