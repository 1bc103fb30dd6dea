"""What the methods share that build on CLIP."""

import abc
import functools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from jaxtyping import PyTree

from lreid_jax.data.augmentation import Augmentation
from lreid_jax.methods.base import Encoder, LearnedSite, Method, Mixture
from lreid_jax.models.clip import ImageTower
from lreid_jax.models.clip_weights import CLIP, Clip
from lreid_jax.models.precision import product_dtype
from lreid_jax.models.weights import Network


class ClipMethod(Method):
    networks: ClassVar[tuple[Network, ...]] = (CLIP,)
    preprocessing = ImageTower.preprocessing

    @functools.cached_property
    def clip(self) -> Clip:
        stride, dtype = self.config.stride, product_dtype(self.config.precision)
        return Clip(self.weights(CLIP), self.size, stride, dtype, self.own.native_input)

    @property
    def augmentation(self) -> Augmentation:
        return Augmentation(pad=self.config.pad, **self.own.augment)

    @abc.abstractmethod
    def tower_params(
        self, mixture: Mixture, learned: Sequence[LearnedSite], dtype: str | None = None
    ) -> PyTree:
        """The image tower under `mixture`, with its kernels rounded to `dtype`."""

    def head(self, mixture: Mixture, learned: Sequence[LearnedSite]) -> PyTree:
        """The "centre" and the "projection" that turn the final class token into an embedding."""
        return clip_reid_head(self.clip.image_params)

    def encoder(
        self, mixture: Mixture, learned: Sequence[LearnedSite], dtype: str | None = None
    ) -> Encoder:
        tower = self.tower_params(mixture, learned, dtype)
        return self.encoder_of(tower, self.head(mixture, learned), dtype)

    def encoder_of(self, tower: PyTree, head: PyTree, dtype: str | None) -> Encoder:
        network = self.clip.image_tower.clone(dtype=dtype or self.clip.dtype)
        return Encoder(network, {"tower": tower, **head})


def clip_reid_head(params: PyTree) -> PyTree:
    """The token itself, and beside it the tower's projection of it. `params` are unrounded."""
    kernel = np.asarray(params["project"]["kernel"])
    same = np.eye(kernel.shape[1], dtype=np.float32)
    return {"centre": np.zeros_like(same[0]), "projection": np.concatenate([same, kernel])}
