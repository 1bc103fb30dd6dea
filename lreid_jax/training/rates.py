"""Learning rates for every step of a stage. Epochs count from 1."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int


def warm_cosine(steps: int, warmup: int) -> Float[np.ndarray, "steps"]:
    """A factor that rises linearly to 1 and falls along a cosine."""
    warmup = min(warmup, steps // 2)
    rising = np.arange(1, warmup + 1) / max(warmup, 1)
    falling = (1 + np.cos(np.pi * np.arange(steps - warmup) / (steps - warmup))) / 2
    return np.concatenate([rising, falling])


def warm_drops(
    epochs: Int[np.ndarray, "steps"], warmup: int, drops: Sequence[int]
) -> Float[np.ndarray, "steps"]:
    """CLIP-ReID's image stage: a factor that rises from 0.1, and falls tenfold at each drop."""
    rising = np.where(epochs < warmup, 0.1 + 0.9 * epochs / max(warmup, 1), 1)
    return rising * 0.1 ** np.searchsorted(sorted(drops), epochs, side="right")


def prompt_rates(epochs: Int[np.ndarray, "steps"], peak: float) -> Float[np.ndarray, "steps"]:
    """CLIP-ReID's prompt stage: five epochs up from 1e-5, then a cosine down to 1e-6."""
    rising = 1e-5 + epochs * (peak - 1e-5) / 5
    falling = 1e-6 + (peak - 1e-6) * (1 + np.cos(np.pi * epochs / epochs[-1])) / 2
    return np.where(epochs < 5, rising, falling)
