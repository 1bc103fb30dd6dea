"""A serialised `jax.export.Exported`: StableHLO with the weights inside and a symbolic batch."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from lreid_jax.inference.encoder import Encoder
from lreid_jax.inference.readouts import Embedding

CACHE_THRESHOLD = "jax_persistent_cache_min_compile_time_secs"
PLATFORMS = ("cpu", "cuda", "tpu")


def function_of(encoder: Encoder) -> tuple[Callable[[Array], Array], jax.ShapeDtypeStruct]:
    """What is exported, and its input."""
    params, (batch,) = jax.device_get(encoder.params), jax.export.symbolic_shape("batch")

    def embed(pixel_values: Array) -> Array:
        return Embedding(encoder.backbone).of_normalised(params, pixel_values.transpose(0, 2, 3, 1))

    return embed, jax.ShapeDtypeStruct((batch, 3, *encoder.size), np.float32)


def build(
    encoder: Encoder, description: dict[str, Any]
) -> tuple[bytes, Callable[[np.ndarray], np.ndarray]]:
    embed, pixel_values = function_of(encoder)
    content = jax.export.export(jax.jit(embed), platforms=PLATFORMS)(pixel_values).serialize()
    loaded = jax.export.deserialize(content)

    def run(values: np.ndarray) -> np.ndarray:
        # This program holds the site's weights, which must not stay in the compilation cache.
        before = getattr(jax.config, CACHE_THRESHOLD)
        jax.config.update(CACHE_THRESHOLD, math.inf)
        try:
            return np.asarray(loaded.call(values))
        finally:
            jax.config.update(CACHE_THRESHOLD, before)

    return bytes(content), run
