"""What is read off the image tower, as functions of its parameters and 8-bit pixels.

They are dataclasses because equal ones then share a compilation.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from lreid_jax.models.clip import ImageTower, normalise
from lreid_jax.models.precision import linear


def unit(x: Float[Array, "*rows d"]) -> Float[Array, "*rows d"]:
    return x * jax.lax.rsqrt(jnp.sum(x**2, axis=-1, keepdims=True) + 1e-12)


@dataclasses.dataclass(frozen=True)
class ClassToken:
    tower: ImageTower
    depth: str  # A field of `ImageFeatures`.

    def __call__(self, params: PyTree, pixels: Array) -> Float[Array, "batch features"]:
        token: Array = getattr(self.tower.run(params, normalise(pixels))[0], self.depth)
        return token


@dataclasses.dataclass(frozen=True)
class MeanPatch:
    """The mean patch token after an early block: more the camera's look than the person's."""

    tower: ImageTower
    block: int  # From 1.

    def __call__(self, params: PyTree, pixels: Array) -> Float[Array, "batch width"]:
        return self.tower.run(params, normalise(pixels))[1][self.block - 1][:, 1:].mean(axis=1)


@dataclasses.dataclass(frozen=True)
class Embedding:
    tower: ImageTower

    def __call__(self, params: PyTree, pixels: Array) -> Float[Array, "batch dimensions"]:
        return self.of_normalised(params, normalise(pixels))

    def of_normalised(self, params: PyTree, images: Array) -> Float[Array, "batch dimensions"]:
        final = self.tower.run(params["tower"], images)[0].final
        return unit(linear(final - params["centre"], params["projection"], "float32"))
