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

    def head(
        self, mixture: Mixture, learned: Sequence[LearnedSite]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the projection that turn the final class token into an embedding.

        CLIP-ReID's is the token itself, and beside it the tower's projection of it.
        """
        same = np.eye(self.clip.image_tower.width, dtype=np.float32)
        return np.zeros_like(same[0]), np.concatenate([same, self.projection(mixture, learned)])

    def projection(self, mixture: Mixture, learned: Sequence[LearnedSite]) -> np.ndarray:
        """The tower's last kernel, unrounded."""
        return np.asarray(self.clip.image_params["project"]["kernel"])

    def encoder(
        self, mixture: Mixture, learned: Sequence[LearnedSite], dtype: str | None = None
    ) -> Encoder:
        centre, projection = self.head(mixture, learned)
        params = {
            "tower": self.tower_params(mixture, learned, dtype),
            "centre": centre,
            "projection": projection,
        }
        return Encoder(self.clip.image_tower.clone(dtype=dtype or self.clip.dtype), params)
