"""The selector's temperature in each block: warm and mixed early, cold and specific late."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

# Each falls from 1 to 0, but for the last, which leaves the temperature at its floor.
SCHEDULES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "cosine": lambda x: np.cos(np.pi * x / 2),
    "exponential": lambda x: (np.e - np.exp(x)) / (np.e - 1),
    "linear": lambda x: 1 - x,
    "logarithmic": lambda x: 1 - np.log(1 + (np.e - 1) * x),
    "square_root": lambda x: 1 - np.sqrt(x),
    "fixed": np.zeros_like,
}


def temperatures(
    schedule: str, span: float, floor: float, blocks: int
) -> Float[np.ndarray, "blocks"]:
    depth = np.arange(1, blocks + 1) / blocks
    return (span * SCHEDULES[schedule](depth) + floor).astype(np.float32)
