"""From pictures to batches of pixels, ahead of the devices and in bounded memory."""

import collections
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from lreid_jax.data.crops import Crops

T = TypeVar("T")

THREADS = min(os.cpu_count() or 1, 16)


def prefetch(make: Callable[[int], T], start: int, stop: int) -> Iterator[T]:
    """Yields `make(start)` to `make(stop - 1)`, which threads prepare a little ahead."""
    ahead: collections.deque[Future[T]] = collections.deque()
    with ThreadPoolExecutor(THREADS) as pool:
        for index in range(start, stop):
            ahead.append(pool.submit(make, index))
            if len(ahead) > 2 * THREADS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def _stacked(pictures: list[np.ndarray], size: tuple[int, int]) -> np.ndarray:
    """A host's part of a short batch may be empty."""
    return np.array(pictures, np.uint8).reshape(-1, *size, 3)


def inference_batches(
    images: Crops,
    size: tuple[int, int],
    batch_size: int,
    resize: str = "bilinear",
    own: slice = slice(None),
) -> Iterator[UInt8[np.ndarray, "batch height width 3"]]:
    """Of each batch, only the part `own` is decoded."""

    def batch(index: int) -> np.ndarray:
        rows = range(len(images))[index * batch_size :][:batch_size][own]
        return _stacked(
            [images.pixels(row, size, Image.Resampling[resize.upper()]) for row in rows], size
        )

    return prefetch(batch, 0, -(-len(images) // batch_size))


class TrainingPixels:
    """Decodes each image once, as far as `cache_mib` reaches; the rest each time."""

    def __init__(self, images: Crops, size: tuple[int, int], cache_mib: int) -> None:
        self._images, self._size = images, size
        self._capacity = cache_mib * 2**20 // (3 * size[0] * size[1])
        self._cache: dict[int, np.ndarray] = {}

    def __getitem__(self, rows: np.ndarray) -> UInt8[np.ndarray, "batch height width 3"]:
        return _stacked([self._one(row) for row in rows.tolist()], self._size)

    def _one(self, row: int) -> np.ndarray:
        pixels = self._cache.get(row)
        if pixels is None:
            pixels = self._images.pixels(row, self._size, Image.Resampling.BICUBIC)
            if len(self._cache) < self._capacity:
                self._cache[row] = pixels
        return pixels
