"""Losses over a whole batch. Classes past `classes` are padding and take no part."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lreid_jax.runtime.precision import linear

# Finite, so that a masked entry times a zero target is zero.
MASKED = -1e9
TRIPLET_MARGIN = 0.3


def similarities(left: Float[Array, "m d"], right: Float[Array, "n d"]) -> Float[Array, "m n"]:
    return linear(left, right, "float32")


def batch_norm(x: Float[Array, "batch d"]) -> Float[Array, "batch d"]:
    return (x - x.mean(axis=0)) * jax.lax.rsqrt(x.var(axis=0) + 1e-5)


def cross_entropy(
    logits: Float[Array, "batch slots"],
    labels: Int[Array, "batch"],
    classes: Int[Array, ""] | int,
    smoothing: float = 0.1,
) -> Float[Array, ""]:
    real = jnp.arange(logits.shape[1]) < classes
    target = (1 - smoothing) * jax.nn.one_hot(labels, len(real)) + smoothing * real / classes
    return -jnp.sum(target * jax.nn.log_softmax(jnp.where(real, logits, MASKED)), axis=1).mean()


def hardest_distances(
    features: Float[Array, "batch d"], labels: Int[Array, "batch"]
) -> Float[Array, "2 batch"]:
    """Each row's Euclidean distance to its farthest match, and to its nearest stranger."""
    # Centring changes no distance, and keeps CLIP's large common component from cancelling.
    x = features - features.mean(axis=0)
    norms = jnp.sum(x**2, axis=1)
    squared = norms[:, None] + norms - 2 * similarities(x, x)
    same = labels[:, None] == labels
    farthest_positive = jnp.where(same & ~jnp.eye(len(x), dtype=bool), squared, 0).max(axis=1)
    nearest_negative = jnp.where(same, jnp.inf, squared).min(axis=1)
    # The floor keeps the root's gradient finite for a repeated image.
    return jnp.sqrt(jnp.maximum(jnp.stack([farthest_positive, nearest_negative]), 1e-12))


def triplet(features: Float[Array, "batch d"], labels: Int[Array, "batch"]) -> Float[Array, ""]:
    positive, negative = hardest_distances(features, labels)
    return jax.nn.relu(positive - negative + TRIPLET_MARGIN).mean()


def contrastive(
    logits: Float[Array, "batch batch"],
    labels: Int[Array, "batch"],
    pairs: Bool[Array, "batch batch"],
) -> Float[Array, ""]:
    """Supervised contrastive loss along the rows. Only `pairs` take part."""
    log_probabilities = jax.nn.log_softmax(jnp.where(pairs, logits, MASKED))
    positive = (labels[:, None] == labels) & pairs
    per_row = jnp.sum(positive * log_probabilities, axis=1) / jnp.maximum(positive.sum(axis=1), 1)
    return -per_row.sum() / positive.any(axis=1).sum()
