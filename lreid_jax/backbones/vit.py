"""The vision transformer of CLIP and of DINOv2."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from lreid_jax.backbones import lora
from lreid_jax.backbones.pixels import CLIP_REID, Preprocessing
from lreid_jax.backbones.positions import stretched
from lreid_jax.backbones.protocol import Features
from lreid_jax.backbones.transformer import ALL, FIRST, Block, BlockShape, Dense, Norm
from lreid_jax.backbones.whole import whole
from lreid_jax.runtime.precision import linear


@whole
def embed_patches(images: Array, kernel: Array, *, patch: int, stride: int, dtype: str) -> Array:
    """A convolution, as one fast product with the patches as rows, channels first."""
    rows, columns = ((side - patch) // stride + 1 for side in images.shape[1:3])
    offsets = jnp.arange(patch)
    images = images[:, stride * jnp.arange(rows)[:, None] + offsets]
    images = images[:, :, :, stride * jnp.arange(columns)[:, None] + offsets]
    patches = images.transpose(0, 1, 3, 5, 2, 4).reshape(images.shape[0], rows * columns, -1)
    return linear(patches, kernel, dtype)


class VisionTransformer(nn.Module):
    width: int
    blocks: int
    shape: BlockShape
    patch: int
    stride: int
    dtype: str
    projection: int = 0  # CLIP has one, and a norm before its first block. DINOv2 has neither.
    preprocessing: Preprocessing = CLIP_REID

    def grid(self, height: int, width: int) -> tuple[int, int]:
        return (height - self.patch) // self.stride + 1, (width - self.patch) // self.stride + 1

    @nn.compact
    def __call__(
        self, images: Float[Array, "batch height width 3"], adapter: lora.Adapter | None = None
    ) -> Features:
        """Under `jit`, a caller that uses only early tokens pays for no later block."""
        init, epsilon = nn.initializers.normal(self.width**-0.5), self.shape.epsilon
        shape = self.width, 3 * self.patch**2
        kernel = self.param("patches", lambda key: {"kernel": init(key, shape)})["kernel"]
        x = embed_patches(images, kernel, patch=self.patch, stride=self.stride, dtype=self.dtype)
        # A row of zeros in front becomes the class token. No export then needs the batch's size.
        class_token = self.param("class_token", init, (self.width,))
        positions = self.param("positions", init, (x.shape[1] + 1, self.width))
        positions += jnp.pad(class_token[None], ((0, x.shape[1]), (0, 0)))
        x = jnp.pad(x, ((0, 0), (1, 0), (0, 0))) + positions
        if self.projection:
            x = Norm(epsilon, name="first_norm")(x)
        tokens = []
        for index in range(self.blocks):
            factors = jax.tree.map(lambda factor: factor[index], adapter or {})  # noqa: B023
            keep = FIRST if index == self.blocks - 1 else ALL
            x, _ = Block(self.shape, self.dtype, name=f"block_{index}")(x, factors, keep)
            tokens.append(x)
        pooled = Norm(epsilon, name="last_norm")(x[:, 0])
        if not self.projection:
            return Features(pooled, tokens[:-1])
        project = Dense(self.projection, self.dtype, use_bias=False, name="project")
        return Features(pooled, tokens[:-1], project(pooled))

    def features(
        self,
        params: PyTree,
        images: Float[Array, "batch height width 3"],
        adapters: lora.Adapter | None = None,
        mixture: Float[Array, "domains blocks"] | None = None,
    ) -> Features:
        adapter = None if adapters is None or mixture is None else lora.combine(adapters, mixture)
        return self.apply({"params": params}, images, adapter)  # type: ignore[return-value]

    def mean_patch(self, params: PyTree, images: Array, block: int) -> Float[Array, "batch width"]:
        """The block's last layer is linear, so it runs on the mean alone."""
        name = f"block_{block}"
        _, seen = self.apply({"params": params}, images, mutable="intermediates")
        (inputs,) = seen["intermediates"][name]["before_last_layer"]
        x, hidden = (tokens[:, 1:].mean(axis=1) for tokens in inputs)
        last_layer = Dense(self.width, "float32", scaled=self.shape.scaled, parent=None)
        return x + jnp.asarray(last_layer.apply({"params": params[name]["contract"]}, hidden))

    @nn.nowrap
    def resized(self, params: PyTree, size: tuple[int, int], to: tuple[int, int]) -> PyTree:
        if size == to:
            return params
        positions = np.asarray(params["positions"])
        patches = positions[1:].reshape(*self.grid(*size), -1)
        return params | {"positions": stretched(positions[:1], patches, self.grid(*to))}
