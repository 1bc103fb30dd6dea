"""The pre-norm block that both CLIP towers are made of."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lreid_jax.models.lora import Adapter, Lora
from lreid_jax.models.precision import accuracy, linear

NORM_EPSILON = 1e-5
GELU_SLOPE = 1.702

KeysValues = tuple[Array, Array]


def layer_norm(name: str) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon=NORM_EPSILON, use_fast_variance=False, name=name)


@jax.checkpoint
def quick_gelu(x: Array) -> Array:
    """`x * sigmoid(1.702 x)`. A tanh needs no division, and is cheaper to redo than to store."""
    return x * (0.5 + 0.5 * jnp.tanh(GELU_SLOPE / 2 * x))


class Dense(nn.Module):
    features: int
    dtype: str
    use_bias: bool = True

    @nn.compact
    def __call__(
        self, x: Float[Array, "*rows d_in"], lora: Lora | None = None
    ) -> Float[Array, "*rows d_out"]:
        init = nn.initializers.lecun_normal(in_axis=1, out_axis=0)
        y = linear(x, self.param("kernel", init, (self.features, x.shape[-1])), self.dtype)
        if lora is not None:
            y += linear(linear(x, lora.down, self.dtype, "io"), lora.up, self.dtype, "io")
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,))
        return y


class Block(nn.Module):
    heads: int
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
        width = x.shape[-1]

        def dense(name: str, inputs: Array, features: int = width) -> Array:
            return Dense(features, self.dtype, name=name)(inputs, adapter.get(name))

        normed = layer_norm("attention_norm")(x)
        keys, values = dense("key", normed), dense("value", normed)
        if past is not None:
            keys, values = (
                jnp.concatenate([jnp.repeat(shared, len(x), axis=0), own], axis=1)
                for shared, own in zip(past, (keys, values), strict=True)
            )
        positions = jnp.arange(keys.shape[1])[-x.shape[1] :][keep]
        attended = self.attend(dense("query", normed[:, keep]), keys, values, positions)
        x = x[:, keep] + dense("output", attended)
        hidden = quick_gelu(dense("expand", layer_norm("mlp_norm")(x), 4 * width))
        self.sow("intermediates", "before_last_layer", (x, hidden))
        return x + dense("contract", hidden), (keys, values)

    def attend(self, queries: Array, keys: Array, values: Array, positions: Array) -> Array:
        q, k, v = (
            x.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2) for x in (queries, keys, values)
        )
        precision = accuracy(self.dtype)
        logits = jnp.einsum("bhqd,bhkd->bhqk", q * q.shape[-1] ** -0.5, k, precision=precision)
        if self.causal:
            logits = jnp.where(jnp.arange(k.shape[2]) <= positions[:, None], logits, -jnp.inf)
        mixed = jnp.einsum("bhqk,bhkd->bhqd", jax.nn.softmax(logits), v, precision=precision)
        return mixed.swapaxes(1, 2).reshape(queries.shape)
