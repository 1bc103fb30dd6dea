"""A transformer's square grid of position vectors, resized for upright crops."""

import jax
import numpy as np
from jaxtyping import Float

CUBIC = -0.75  # torch's bicubic coefficient. JAX's differs.

Grid = tuple[int, int]


def square_of(positions: np.ndarray) -> Float[np.ndarray, "side side width"]:
    side = round((len(positions) - 1) ** 0.5)
    return positions[1:].reshape(side, side, -1)


def resize_positions(positions: np.ndarray, grid: Grid, spacing: float | None = None) -> np.ndarray:
    """Squeezes the whole square into `grid`, or just the middle that it covers at `spacing`."""
    side = len(square := square_of(positions))
    if spacing:
        rows, columns = (int(np.clip(round(count * spacing), 1, side)) for count in grid)
        square = square[(side - rows) // 2 :, (side - columns) // 2 :][:rows, :columns]
    return stretched(positions[:1], square, grid)


def stretched(class_row: np.ndarray, patches: np.ndarray, grid: Grid) -> np.ndarray:
    resized = jax.image.resize(patches, (*grid, patches.shape[-1]), "bilinear", antialias=False)
    return np.concatenate([class_row, np.reshape(resized, (-1, patches.shape[-1]))])


def bicubic_matrix(outputs: int, inputs: int) -> Float[np.ndarray, "outputs inputs"]:
    """torch's bicubic resize along one axis, with half-pixel centres and clamped edges."""
    centres = (np.arange(outputs) + 0.5) * inputs / outputs - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - centres[:, None])
    near, far = ((CUBIC + 2) * x - (CUBIC + 3)) * x**2 + 1, CUBIC * (((x - 5) * x + 8) * x - 4)
    matrix = np.zeros((outputs, inputs))
    np.add.at(
        matrix, (np.arange(outputs)[:, None], taps.clip(0, inputs - 1)), np.where(x <= 1, near, far)
    )
    return matrix


def mapped(positions: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Applies one matrix along the grid's height, and one along its width."""
    patches = positions[1:].reshape(rows.shape[1], columns.shape[1], -1)
    patches = np.einsum("ar,bc,rcd->abd", rows, columns, patches, optimize=True)
    return np.concatenate([positions[:1], patches.reshape(-1, patches.shape[-1])], dtype=np.float32)
