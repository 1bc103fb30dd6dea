"""How each backbone wants its pixels."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    mean: float | tuple[float, ...]  # One for all channels, or one for each.
    std: float | tuple[float, ...]
    resize: str  # Pillow's filter for test images.

    def normalise(self, pixels: Array | np.ndarray) -> Float[Array, "*shape"]:
        """From 8-bit RGB values to what the network takes."""
        mean, std = np.array(self.mean, np.float32), np.array(self.std, np.float32)
        return (jnp.asarray(pixels, jnp.float32) / 255 - mean) / std


CLIP_REID = Preprocessing(0.5, 0.5, "bilinear")  # Not CLIP's own constants.
IMAGENET = Preprocessing((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), "bicubic")
