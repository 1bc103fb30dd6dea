"""Gaussian statistics of features, and the 2-Wasserstein distance between them."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

matmul = functools.partial(jnp.matmul, precision="highest")


class Gaussian(NamedTuple):
    """A mean and any `root` with `root.T @ root` equal to the covariance."""

    mean: Float[Array | np.ndarray, "features"]
    root: Float[Array | np.ndarray, "rows features"]


def _centred(features: Array | np.ndarray) -> Gaussian:
    # One image has no covariance. Dividing its row of zeros by 1 makes it a point.
    mean = features.mean(axis=0)
    return Gaussian(mean, (features - mean) / max(len(features) - 1, 1) ** 0.5)


@jax.jit
def fit_gaussian(features: Float[Array | np.ndarray, "images features"]) -> Gaussian:
    """Statistics to store: the symmetric root, which holds no single image's features."""
    mean, rows = _centred(features)
    values, vectors = jnp.linalg.eigh(matmul(rows.T, rows))
    # Rounding noise in the null space would otherwise survive as its far larger square root.
    values = jnp.where(values > values[-1] * jnp.finfo(values.dtype).eps, values, 0)
    return Gaussian(mean, matmul(vectors * jnp.sqrt(values), vectors.T))


def probe_gaussian(features: Float[np.ndarray, "images features"]) -> Gaussian:
    """Statistics to compare once. A small probe serves as its own root, exactly and faster."""
    return _centred(features) if len(features) <= features.shape[1] else fit_gaussian(features)


@jax.jit
def squared_distance(first: Gaussian, second: Gaussian) -> Float[Array, ""]:
    cross = jnp.linalg.svdvals(matmul(first.root, second.root.T)).sum()
    spread = jnp.sum(first.root**2) + jnp.sum(second.root**2) - 2 * cross
    return jnp.sum((first.mean - second.mean) ** 2) + jnp.maximum(spread, 0)


@jax.jit
def mixture_weights(
    distances: Float[Array | np.ndarray, "domains"],
    temperatures: Float[Array | np.ndarray, "blocks"],
) -> Float[Array, "domains blocks"]:
    """Each block's softmax over the domains. `distances` are not squared."""
    return jax.nn.softmax(-distances[:, None] / temperatures, axis=0)
