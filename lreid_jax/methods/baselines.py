"""The methods that AKA is compared with."""

from lreid_jax.methods.on_resnet import ResNetMethod
from lreid_jax.training.composed import Term
from lreid_jax.training.terms import (
    Distillation,
    Identity,
    RelaxedDistillation,
    SimilarityPreservation,
    Triplet,
)


class Sft(ResNetMethod):
    """Sequential fine-tuning."""

    def terms(self) -> list[Term]:
        return [Identity()]


class SftT(Sft):
    def terms(self) -> list[Term]:
        return [*super().terms(), Triplet()]


class Spd(Sft):
    """Similarity-preserving distillation (Tung and Mori, 2019)."""

    def terms(self) -> list[Term]:
        return [*super().terms(), SimilarityPreservation(self.config.spd.weight)]


class LwF(Sft):
    """Learning without forgetting (Li and Hoiem, 2016)."""

    def terms(self) -> list[Term]:
        return [*super().terms(), Distillation(**self.own.distillation)]


class Crl(Sft):
    """Continual representation learning (Zhao et al., 2021)."""

    def terms(self) -> list[Term]:
        return [*super().terms(), RelaxedDistillation(**self.own.distillation, **self.config.crl)]


class CrlT(Crl):
    def terms(self) -> list[Term]:
        return [*super().terms(), Triplet()]


class Joint(Sft):
    """No lifelong method, but the papers' upper bound."""

    joint = True


class JointT(SftT):
    joint = True
