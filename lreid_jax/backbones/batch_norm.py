"""Batch normalisation over all devices, so that their number changes no result."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lreid_jax.runtime import devices

NORM_EPSILON = 1e-5

Moments = dict[str, Array]  # "mean" and "variance".
_Saved = tuple[Array, ...]


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def batch_norm(
    x: Float[Array, "batch ... channels"],
    real: Float[Array, "batch"],
    scale: Float[Array, "channels"],
    bias: Float[Array, "channels"],
    centre_first: bool,
) -> tuple[Array, Moments]:
    """Inside `devices.parallel`. Rows whose `real` is 0 are padding, and take no part.

    No gradient flows through the moments that are returned. `centre_first` costs a copy of `x`,
    and keeps the last digits, which bfloat16 products have lost anyway.
    """
    return _forward(x, real, scale, bias, centre_first)[0]


def standardise(x: Float[Array, "batch channels"], real: Array) -> tuple[Array, Moments]:
    return batch_norm(x, real, jnp.ones(x.shape[-1]), jnp.zeros(x.shape[-1]), True)


def _total(x: Array, real: Array) -> Float[Array, "channels"]:
    """On this device."""
    return (x.reshape(len(x), -1, x.shape[-1]).sum(axis=1) * real[:, None]).sum(axis=0)


def _forward(
    x: Array, real: Array, scale: Array, bias: Array, centre_first: bool
) -> tuple[tuple[Array, Moments], _Saved]:
    total, count = devices.mean((_total(x, real), real.sum() * x[0, ..., 0].size))
    mean = rest = total / count
    if centre_first:
        x, rest = x - mean, jnp.zeros_like(mean)
    variance = jnp.maximum(devices.mean(_total(x * x, real)) / count - rest**2, 0)
    inverse = jax.lax.rsqrt(variance + NORM_EPSILON)
    y = x * (inverse * scale) + (bias - rest * inverse * scale)
    return (y, {"mean": mean, "variance": variance}), (x, rest, inverse, scale, real, count)


def _backward(
    centre_first: bool, saved: _Saved, cotangents: tuple[Array, Moments]
) -> tuple[Array, None, Array, Array]:
    # Two sums serve all three gradients. Autodiff would take many more passes over `x`.
    (x, rest, inverse, scale, real, count), g = saved, cotangents[0]
    of_bias = _total(g, real)
    of_scale = (_total(g * x, real) - rest * of_bias) * inverse
    shift, slope = devices.mean((of_bias / count, of_scale * inverse / count))
    dx = (g - shift - (x - rest) * slope) * (inverse * scale)
    return dx * real.reshape(-1, *[1] * (x.ndim - 1)), None, of_scale, of_bias


batch_norm.defvjp(_forward, _backward)
