"""Batch normalisation over all devices, so that their number changes no result."""

import jax
from jaxtyping import Array, Float

from lreid_jax import devices

NORM_EPSILON = 1e-5

Moments = dict[str, Array]  # "mean" and "variance".
_Saved = tuple[Array, Array, Array]


@jax.custom_vjp
def standardise(
    x: Float[Array, "batch ... channels"], real: Float[Array, "batch"]
) -> tuple[Array, Moments]:
    """Inside `devices.parallel`. Rows whose `real` is 0 are padding, and take no part.

    No gradient flows through the moments that are returned.
    """
    return _forward(x, real)[0]


def _average(x: Array, real: Array) -> Float[Array, "channels"]:
    rows = x.reshape(len(x), -1, x.shape[-1]).mean(axis=1)
    total, count = devices.mean(((rows * real[:, None]).sum(axis=0), real.sum()))
    return total / count


def _forward(x: Array, real: Array) -> tuple[tuple[Array, Moments], _Saved]:
    mean = _average(x, real)
    variance = _average((x - mean) ** 2, real)
    inverse = jax.lax.rsqrt(variance + NORM_EPSILON)
    y = (x - mean) * inverse
    return (y, {"mean": mean, "variance": variance}), (y, inverse, real)


def _backward(saved: _Saved, cotangents: tuple[Array, Moments]) -> tuple[Array, None]:
    # Autodiff would take twice as many passes over the activations.
    (y, inverse, real), g = saved, cotangents[0]
    dx = (g - _average(g, real) - y * _average(g * y, real)) * inverse
    return dx * real.reshape(-1, *[1] * (y.ndim - 1)), None


standardise.defvjp(_forward, _backward)
