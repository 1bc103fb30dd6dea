"""What is read off a backbone, as functions of its parameters and 8-bit pixels.

They are dataclasses because equal ones then share a compilation.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from lreid_jax.models.clip import ImageTower
from lreid_jax.models.precision import linear
from lreid_jax.models.resnet import ResNet

Backbone = ImageTower | ResNet


def unit(x: Float[Array, "*rows d"]) -> Float[Array, "*rows d"]:
    return x * jax.lax.rsqrt(jnp.sum(x**2, axis=-1, keepdims=True) + 1e-12)


@dataclasses.dataclass(frozen=True)
class Projected:
    """What is compared with texts."""

    tower: ImageTower

    def __call__(self, params: PyTree, pixels: Array) -> Float[Array, "batch projection"]:
        return self.tower.run(params, self.tower.preprocessing.normalise(pixels))[0].projected


@dataclasses.dataclass(frozen=True)
class Final:
    """What an embedding is made from."""

    tower: Backbone

    def __call__(self, params: PyTree, pixels: Array) -> Float[Array, "batch features"]:
        return self.tower.final(params, self.tower.preprocessing.normalise(pixels))


@dataclasses.dataclass(frozen=True)
class MeanPatch:
    """The mean patch token after an early block: more the camera's look than the person's."""

    tower: ImageTower
    block: int  # From 1.

    def __call__(self, params: PyTree, pixels: Array) -> Float[Array, "batch width"]:
        images = self.tower.preprocessing.normalise(pixels)
        return self.tower.mean_patch(params, images, self.block - 1)


@dataclasses.dataclass(frozen=True)
class FinalAndHalves:
    """The final class token, then the mean patch token of the upper and of the lower half."""

    tower: ImageTower

    def __call__(self, params: PyTree, pixels: Array) -> Float[Array, "batch 3 width"]:
        features, tokens = self.tower.run(params, self.tower.preprocessing.normalise(pixels))
        # From before the last block, which computes only the class token.
        patches = jax.nn.standardize(tokens[-1][:, 1:])
        half = -(-patches.shape[1] // 2)
        upper, lower = patches[:, :half].mean(axis=1), patches[:, -half:].mean(axis=1)
        return jnp.stack([features.final, upper, lower], axis=1)


def _whitened(head: PyTree, x: Array) -> Float[Array, "batch dimensions"]:
    return unit(linear(x - head["centre"], head["projection"], "float32").reshape(x.shape[0], -1))


@dataclasses.dataclass(frozen=True)
class Embedding:
    tower: Backbone

    def __call__(self, params: PyTree, pixels: Array) -> Float[Array, "batch dimensions"]:
        if "halves" not in params:
            return self.of_normalised(params, self.tower.preprocessing.normalise(pixels))
        assert isinstance(self.tower, ImageTower)
        parts, head = FinalAndHalves(self.tower)(params["tower"], pixels), params["halves"]
        whole, halves = _whitened(params, parts[:, 0]), _whitened(head, parts[:, 1:])
        return unit(jnp.concatenate([whole, head["weight"] * halves], axis=1))

    def of_normalised(self, params: PyTree, images: Array) -> Float[Array, "batch dimensions"]:
        return _whitened(params, self.tower.final(params["tower"], images))
