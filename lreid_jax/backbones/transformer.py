"""The pre-norm block that the vision transformers and CLIP's text tower are made of."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lreid_jax.backbones.lora import Adapter, Lora
from lreid_jax.backbones.whole import whole
from lreid_jax.runtime.precision import accuracy, linear

GELU_SLOPE = 1.702
ALL, FIRST, LAST = slice(None), slice(0, 1), slice(-1, None)

KeysValues = tuple[Array, Array]


class BlockShape(NamedTuple):
    heads: int
    hidden: int  # The width of the MLP.
    activation: str = "quick_gelu"
    epsilon: float = 1e-5
    scaled: bool = False  # Whether each branch is scaled by a learned vector, as in DINOv2.


@whole
def quick_gelu(x: Array) -> Array:
    """`x * sigmoid(1.702 x)`. A tanh needs no division, and is cheaper to redo than to store."""
    return jax.checkpoint(lambda x: x * (0.5 + 0.5 * jnp.tanh(GELU_SLOPE / 2 * x)))(x)


@whole
def gelu(x: Array) -> Array:
    return jax.checkpoint(lambda x: x * (0.5 + 0.5 * jax.lax.erf(x * 0.5**0.5)))(x)


@whole
def softmax(x: Array) -> Array:
    return jax.nn.softmax(x)


@whole
def layer_norm(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = jnp.square(centred).mean(axis=-1, keepdims=True)
    return centred * (jax.lax.rsqrt(variance + epsilon) * scale) + bias


product = whole(linear)
ACTIVATIONS = {"quick_gelu": quick_gelu, "gelu": gelu}


class Norm(nn.Module):
    epsilon: float

    @nn.compact
    def __call__(self, x: Float[Array, "*rows width"]) -> Float[Array, "*rows width"]:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        return layer_norm(x, scale, bias, epsilon=self.epsilon)


class Dense(nn.Module):
    features: int
    dtype: str
    use_bias: bool = True
    scaled: bool = False

    @nn.compact
    def __call__(
        self, x: Float[Array, "*rows d_in"], lora: Lora | None = None
    ) -> Float[Array, "*rows d_out"]:
        init = nn.initializers.lecun_normal(in_axis=1, out_axis=0)
        y = product(x, self.param("kernel", init, (self.features, x.shape[-1])), dtype=self.dtype)
        if lora is not None:
            y += linear(linear(x, lora.down, self.dtype, "io"), lora.up, self.dtype, "io")
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,))
        return y * self.param("scale", nn.initializers.ones, y.shape[-1:]) if self.scaled else y


class Block(nn.Module):
    shape: BlockShape
    dtype: str
    causal: bool = False

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch tokens width"],
        adapter: Adapter,
        keep: slice,
        past: KeysValues | None = None,
    ) -> tuple[Float[Array, "batch kept width"], KeysValues]:
        """Returns the tokens in `keep`, and everyone's keys and values.

        `past` holds the keys and values of leading tokens that the whole batch shares.
        """
        width, shape = x.shape[-1], self.shape

        def dense(name: str, inputs: Array, features: int = width, scaled: bool = False) -> Array:
            return Dense(features, self.dtype, scaled=scaled, name=name)(inputs, adapter.get(name))

        normed = Norm(shape.epsilon, name="attention_norm")(x)
        keys, values = dense("key", normed), dense("value", normed)
        if past is not None:
            keys, values = (
                jnp.concatenate([jnp.repeat(shared, len(x), axis=0), own], axis=1)
                for shared, own in zip(past, (keys, values), strict=True)
            )
        positions = jnp.arange(keys.shape[1])[-x.shape[1] :][keep]
        attended = self.attend(dense("query", normed[:, keep]), keys, values, positions)
        x = x[:, keep] + dense("output", attended, scaled=shape.scaled)
        normed = Norm(shape.epsilon, name="mlp_norm")(x)
        hidden = ACTIVATIONS[shape.activation](dense("expand", normed, shape.hidden))
        self.sow("intermediates", "before_last_layer", (x, hidden))
        return x + dense("contract", hidden, scaled=shape.scaled), (keys, values)

    def attend(self, queries: Array, keys: Array, values: Array, positions: Array) -> Array:
        q, k, v = (
            x.reshape(*x.shape[:2], self.shape.heads, -1).swapaxes(1, 2)
            for x in (queries, keys, values)
        )
        precision = accuracy(self.dtype)
        logits = jnp.einsum("bhqd,bhkd->bhqk", q * q.shape[-1] ** -0.5, k, precision=precision)
        if self.causal:
            logits = jnp.where(jnp.arange(k.shape[2]) <= positions[:, None], logits, -jnp.inf)
        mixed = jnp.einsum("bhqk,bhkd->bhqd", softmax(logits), v, precision=precision)
        return mixed.swapaxes(1, 2).reshape(queries.shape)
