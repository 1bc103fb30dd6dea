"""CLIP's image and text towers, giving the features that CLIP-ReID uses."""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from lreid_jax.models.lora import Adapter
from lreid_jax.models.pixels import CLIP_REID, Preprocessing
from lreid_jax.models.transformer import Block, Dense, layer_norm

ALL, FIRST, LAST = slice(None), slice(0, 1), slice(-1, None)

# The prompt is "A photo of a X X X X person.", between a start and an end token.
PROMPT = "A photo of a X X X X person."
PROMPT_PREFIX, PROMPT_SLOTS, PROMPT_LENGTH = 5, 4, 12


class ImageFeatures(NamedTuple):
    """The class token at three depths."""

    penultimate: Float[Array, "batch width"]
    final: Float[Array, "batch width"]
    projected: Float[Array, "batch projection"]


class ImageTower(nn.Module):
    width: int
    blocks: int
    heads: int
    projection: int
    patch: int
    stride: int
    dtype: str

    preprocessing: ClassVar[Preprocessing] = CLIP_REID

    def grid(self, height: int, width: int) -> tuple[int, int]:
        return (height - self.patch) // self.stride + 1, (width - self.patch) // self.stride + 1

    @nn.compact
    def __call__(
        self, images: Float[Array, "batch height width 3"], adapter: Adapter | None = None
    ) -> tuple[ImageFeatures, list[Array]]:
        """Returns the features, and the tokens after each block but the last.

        Under `jit`, a caller that uses only early tokens pays for no later block.
        """
        x = Dense(self.width, self.dtype, use_bias=False, name="patches")(self.cut(images))
        init = nn.initializers.normal(self.width**-0.5)
        class_token = self.param("class_token", init, (self.width,))
        x = jnp.concatenate([jnp.broadcast_to(class_token, (x.shape[0], 1, self.width)), x], axis=1)
        x = layer_norm("first_norm")(x + self.param("positions", init, x.shape[1:]))
        tokens = []
        for index in range(self.blocks):
            factors = jax.tree.map(lambda factor: factor[index], adapter or {})  # noqa: B023
            keep = FIRST if index == self.blocks - 1 else ALL
            x, _ = Block(self.heads, self.dtype, name=f"block_{index}")(x, factors, keep)
            tokens.append(x)
        final = layer_norm("last_norm")(x[:, 0])
        projected = Dense(self.projection, self.dtype, use_bias=False, name="project")(final)
        return ImageFeatures(tokens[-2][:, 0], final, projected), tokens[:-1]

    def run(
        self, params: PyTree, images: Array, adapter: Adapter | None = None
    ) -> tuple[ImageFeatures, list[Array]]:
        return self.apply({"params": params}, images, adapter)  # type: ignore[return-value]

    def final(self, params: PyTree, images: Array) -> Float[Array, "batch width"]:
        return self.run(params, images)[0].final

    def mean_patch(self, params: PyTree, images: Array, block: int) -> Float[Array, "batch width"]:
        """After that block, from 0. Its last layer is linear, so it runs on the mean alone."""
        name = f"block_{block}"
        _, seen = self.apply({"params": params}, images, mutable="intermediates")
        (inputs,) = seen["intermediates"][name]["before_last_layer"]
        x, hidden = (tokens[:, 1:].mean(axis=1) for tokens in inputs)
        last_layer = Dense(self.width, "float32", parent=None)
        return x + jnp.asarray(last_layer.apply({"params": params[name]["contract"]}, hidden))

    def cut(self, images: Array) -> Float[Array, "batch patches pixels"]:
        """Patches as rows, channels first, so that their convolution is one fast product."""
        rows, columns = self.grid(*images.shape[1:3])
        offsets = jnp.arange(self.patch)
        images = images[:, self.stride * jnp.arange(rows)[:, None] + offsets]
        images = images[:, :, :, self.stride * jnp.arange(columns)[:, None] + offsets]
        return images.transpose(0, 1, 3, 5, 2, 4).reshape(images.shape[0], rows * columns, -1)


class TextTower(nn.Module):
    width: int
    blocks: int
    heads: int
    projection: int
    dtype: str

    @nn.compact
    def __call__(
        self, slots: Float[Array, "people slots width"]
    ) -> Float[Array, "people projection"]:
        """Encodes the prompt with each person's `slots` in place of its Xs.

        The causal mask makes this equal to the prompt padded to 77 tokens, and lets everyone
        share one pass over the tokens before the slots.
        """
        init, shape = nn.initializers.normal(0.02), (PROMPT_LENGTH, self.width)
        template = self.param("template", init, shape)
        positions = self.param("positions", init, shape)
        suffix = jnp.repeat(template[None, PROMPT_PREFIX + PROMPT_SLOTS :], len(slots), axis=0)
        prefix = (template + positions)[None, :PROMPT_PREFIX]
        x = jnp.concatenate([slots, suffix], axis=1) + positions[PROMPT_PREFIX:]
        for index in range(self.blocks):
            block = Block(self.heads, self.dtype, causal=True, name=f"block_{index}")
            prefix, past = block(prefix, {}, ALL)
            x, _ = block(x, {}, LAST if index == self.blocks - 1 else ALL, past)
        final = layer_norm("last_norm")(x[:, 0])
        return Dense(self.projection, self.dtype, use_bias=False, name="project")(final)
