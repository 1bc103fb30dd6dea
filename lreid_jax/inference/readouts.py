"""What is read off a backbone, as functions of its parameters and 8-bit pixels.

They are dataclasses because equal ones then share a compilation.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from lreid_jax.backbones.protocol import Adaptable, Backbone, Features
from lreid_jax.backbones.transformer import product


def unit(x: Float[Array, "*rows d"]) -> Float[Array, "*rows d"]:
    return x * jax.lax.rsqrt(jnp.sum(x**2, axis=-1, keepdims=True) + 1e-12)


@dataclasses.dataclass(frozen=True)
class Part:
    """One of the `Features`, by name."""

    backbone: Backbone
    name: str = "pooled"

    def __call__(self, params: PyTree, pixels: Array) -> Float[Array, "batch features"]:
        images = self.backbone.preprocessing.normalise(pixels)
        return jnp.asarray(getattr(self.backbone.features(params, images), self.name))


@dataclasses.dataclass(frozen=True)
class MeanPatch:
    """The mean patch token after an early block: more the camera's look than the person's."""

    backbone: Adaptable
    block: int  # From 1.

    def __call__(self, params: PyTree, pixels: Array) -> Float[Array, "batch width"]:
        images = self.backbone.preprocessing.normalise(pixels)
        return self.backbone.mean_patch(params, images, self.block - 1)


def _halves(features: Features) -> Float[Array, "batch 2 width"]:
    """The mean patch token of the upper and of the lower half."""
    # From before the last block, which computes only the class token.
    patches = jax.nn.standardize(features.tokens[-1][:, 1:])
    half = -(-patches.shape[1] // 2)
    return jnp.stack([patches[:, :half].mean(axis=1), patches[:, -half:].mean(axis=1)], axis=1)


@dataclasses.dataclass(frozen=True)
class PooledAndHalves:
    backbone: Backbone

    def __call__(self, params: PyTree, pixels: Array) -> Float[Array, "batch 3 width"]:
        features = self.backbone.features(params, self.backbone.preprocessing.normalise(pixels))
        return jnp.concatenate([features.pooled[:, None], _halves(features)], axis=1)


def plain_head(params: PyTree) -> dict[str, np.ndarray]:
    """A transformer's pooled token as it is, and beside it CLIP's projection of it, if any."""
    same = np.eye(len(params["class_token"]), dtype=np.float32)
    projected = [params["project"]["kernel"]] if "project" in params else []
    return {"centre": np.zeros_like(same[0]), "projection": np.concatenate([same, *projected])}


def _whitened(head: PyTree, x: Array) -> Float[Array, "batch dimensions"]:
    projected = product(x - head["centre"], head["projection"], dtype="float32")
    return unit(projected.reshape(x.shape[0], -1))


@dataclasses.dataclass(frozen=True)
class Embedding:
    """Takes the parameters of an `Encoder`."""

    backbone: Backbone

    def __call__(self, params: PyTree, pixels: Array) -> Float[Array, "batch dimensions"]:
        return self.of_normalised(params, self.backbone.preprocessing.normalise(pixels))

    def of_normalised(self, params: PyTree, images: Array) -> Float[Array, "batch dimensions"]:
        adapted = (params[key] for key in ("adapters", "mixture") if key in params)
        features = self.backbone.features(params["tower"], images, *adapted)
        pooled = _whitened(params, features.pooled)
        if "halves" not in params:
            return pooled
        halves = params["halves"]["weight"] * _whitened(params["halves"], _halves(features))
        return unit(jnp.concatenate([pooled, halves], axis=1))
