"""A gallery's vectors: `.npy` files that never change, each with a checksum."""

import io
import mmap
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash
from jaxtyping import Float, Int

from lreid_jax.runtime import files
from lreid_jax.runtime.errors import Damaged

SEGMENT_FILES = f"segment_{'[0-9a-f]' * 32}.*"
# Few enough that they are still in the processor's cache when their checksum is known.
SEGMENT_ROWS = 2048

Ids = Int[np.ndarray, "entries"]
Vectors = Float[np.ndarray, "entries dimensions"]


class Segment(NamedTuple):
    name: str
    rows: int
    dimensions: int
    last_id: int  # Ids rise within a segment, and from one to the next.
    checksum: str  # Of its entries' ids and its file.

    def path(self, folder: Path) -> Path:
        return folder / f"{self.name}.npy"

    def vectors(self, folder: Path, ids: Ids) -> Vectors:
        try:
            with open(f"{folder}/{self.name}.npy", "rb", buffering=0) as file:
                content = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), "u1")
        except (FileNotFoundError, ValueError) as error:
            raise Damaged(self.path(folder)) from error
        if _checksum(ids, content.data) != self.checksum:
            raise Damaged(self.path(folder))
        return content[-4 * self.rows * self.dimensions :].view("<f4").reshape(self.rows, -1)


def _checksum(ids: Ids, content: memoryview) -> str:
    """XXH3 keeps up with the memory, so checking every vector adds little to a search."""
    return str(xxhash.xxh3_64_hexdigest(content, seed=xxhash.xxh3_64_intdigest(ids.tobytes())))


def described(name: str, ids: Ids, dimensions: int, content: memoryview) -> Segment:
    return Segment(name, len(ids), dimensions, int(ids[-1]), _checksum(ids, content))


def written(folder: Path, ids: Ids, vectors: Vectors) -> Iterator[tuple[Segment, Ids]]:
    for start in range(0, len(ids), SEGMENT_ROWS):
        piece, buffer = slice(start, start + SEGMENT_ROWS), io.BytesIO()
        np.save(buffer, np.ascontiguousarray(vectors[piece], "<f4"))
        name = f"segment_{uuid.uuid4().hex}"
        segment = described(name, ids[piece], vectors.shape[1], buffer.getbuffer())
        files.write_bytes(segment.path(folder), buffer.getbuffer())
        yield segment, ids[piece]
