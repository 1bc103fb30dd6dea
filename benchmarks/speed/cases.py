"""What both sides are asked to do. It needs only NumPy, since their environments differ."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

HEIGHT, WIDTH = 256, 128
SITES = 5
CLASSES, INSTANCES = 751, 4
FEATURES = 768
RANKS = (1, 5, 10)


class Case(NamedTuple):
    peer: str
    unit: str
    on_cpu: tuple[int, int]  # The small and the large size.
    on_gpu: tuple[int, int]
    uses_torch: bool = True


CASES = {
    "embed": Case("transformers with a DataLoader", "images", (8, 256), (64, 8192)),
    "train_step": Case("peft", "images", (16, 64), (32, 256)),
    "prompt_step": Case("transformers at 77 tokens", "images", (16, 64), (64, 256)),
    "select": Case("timm Inception and scipy.linalg.sqrtm", "images", (8, 128), (8, 128)),
    "rank": Case("NumPy argsort and a loop", "queries", (3368, 11659), (3368, 11659), False),
    "rerank": Case("dense NumPy", "queries", (842, 3368), (842, 3368), False),
    "aka_step": Case("torchvision", "images", (16, 64), (32, 128)),
}
# By queries: gallery images, people and cameras of a quarter of Market-1501, of it, and of MSMT17.
TEST_SETS = {842: (3978, 188, 6), 3368: (15913, 750, 6), 11659: (82161, 3060, 15)}

# One timed call. What it returns, if anything, must be the same on both sides.
Work = Callable[[], object]


class Split(NamedTuple):
    vectors: np.ndarray
    people: np.ndarray
    cameras: np.ndarray


def embed_batch_size(on_gpu: bool) -> int:
    return 256 if on_gpu else 32


def pictures(scratch: Path, count: int) -> Path:
    """The folder with so many JPEG files."""
    return scratch / f"pictures_{count}"


def unit_vectors(
    rng: np.random.Generator, count: int, size: int, centres: np.ndarray | float = 0
) -> np.ndarray:
    vectors = rng.standard_normal((count, size), np.float32)
    vectors += centres
    vectors /= np.sqrt(np.vecdot(vectors, vectors))[:, None]
    return vectors


def query_and_gallery(queries: int) -> tuple[Split, Split]:
    """Noisy copies of a vector for each person, which score about as a trained model does."""
    (gallery, people, cameras), rng = TEST_SETS[queries], np.random.default_rng(0)
    centres = 0.37 * rng.standard_normal((people, FEATURES), np.float32)

    def split(count: int) -> Split:
        who = rng.integers(people, size=count)
        vectors = unit_vectors(rng, count, FEATURES, centres[who])
        return Split(vectors, who, rng.integers(cameras, size=count))

    return split(queries), split(gallery)
