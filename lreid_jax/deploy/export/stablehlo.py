"""A serialised `jax.export.Exported`: StableHLO with the weights inside and a symbolic batch."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from lreid_jax.methods.base import Encoder
from lreid_jax.models.features import Embedding

CACHE_THRESHOLD = "jax_persistent_cache_min_compile_time_secs"
PLATFORMS = ("cpu", "cuda", "tpu")


def build(
    encoder: Encoder, description: dict[str, Any]
) -> tuple[bytes, Callable[[np.ndarray], np.ndarray]]:
    def embed(pixel_values: Array) -> Array:
        return Embedding(encoder.tower).of_normalised(
            encoder.params, pixel_values.transpose(0, 2, 3, 1)
        )

    (batch,), size = jax.export.symbolic_shape("batch"), description["preprocessing"]
    pixel_values = jax.ShapeDtypeStruct((batch, 3, size["height"], size["width"]), np.float32)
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
