"""A gallery on disk: named unit vectors of one space, searched exactly. See docs/formats.md.

Segments never change. A write adds new ones, replaces `gallery.json` and only then deletes the
old, so a kill at any moment leaves the gallery as it was before or after.
"""

import dataclasses
import json
import uuid
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from lreid_jax import files
from lreid_jax.deploy.embeddings import Space
from lreid_jax.errors import LreidError
from lreid_jax.evaluation.ranking import cosine_distances, nearest

FORMAT = 1
MANIFEST = "gallery.json"
SEGMENT_FILES = f"segment_{'[0-9a-f]' * 32}.*"
SEGMENT_ROWS = 65_536

Vectors = Float[np.ndarray, "entries dimensions"]


@dataclasses.dataclass(frozen=True)
class Gallery:
    """One state of a gallery. Methods that write return the next, and need the folder's lock."""

    folder: Path
    space: Space
    segments: dict[str, int] = dataclasses.field(default_factory=dict)  # Their numbers of rows.
    calibration: dict[str, Any] | None = None

    @classmethod
    def find(cls, folder: Path) -> "Gallery | None":
        """The gallery in `folder`, or None if a new one may go there."""
        if (folder / MANIFEST).is_file():
            content = files.read_versioned_json(folder / MANIFEST, FORMAT)
            return cls(
                folder, Space(**content["space"]), content["segments"], content["calibration"]
            )
        if folder.is_file() or set(files.visible_files(folder)) - set(folder.glob(SEGMENT_FILES)):
            raise LreidError(
                f"{folder} is no gallery and holds other files; name a gallery or a new folder"
            )
        return None

    @classmethod
    def open(cls, folder: Path) -> "Gallery":
        if (gallery := cls.find(folder)) is None:
            raise LreidError(f"there is no gallery in {folder}; `lreid index` creates one")
        return gallery

    def __len__(self) -> int:
        return sum(self.segments.values())

    def names(self) -> Iterator[str]:
        return (name for segment in self.segments for name in self._names(segment))

    def changed(
        self,
        remove: Collection[str] = (),
        names: Sequence[str] = (),
        vectors: Vectors | None = None,
    ) -> "Gallery":
        """Erases `remove` and adds `names`, each in place of an entry of the same name."""
        gone = {*remove, *names}
        segments: dict[str, int] = {}
        for segment, count in self.segments.items():
            own = self._names(segment)
            kept = [row for row, name in enumerate(own) if name not in gone]
            if len(kept) == count:
                segments[segment] = count
            else:
                segments |= self._write([own[row] for row in kept], self._vectors(segment)[kept])
        if vectors is not None:
            # Taking in the small segments at the end keeps their number logarithmic.
            for segment, count in reversed(list(segments.items())):
                if count > min(2 * len(names), SEGMENT_ROWS - len(names)):
                    break
                del segments[segment]
                names = [*self._names(segment), *names]
                vectors = np.concatenate([self._vectors(segment), vectors])
            segments |= self._write(names, vectors)
        return dataclasses.replace(self, segments=segments).saved()

    def saved(self) -> "Gallery":
        content = {
            "space": self.space._asdict(),
            "segments": self.segments,
            "calibration": self.calibration,
        }
        files.write_json(self.folder / MANIFEST, {"format": FORMAT, **content})
        for path in self.folder.glob(SEGMENT_FILES):
            if path.stem not in self.segments:
                path.unlink()
        files.remove_drafts(self.folder)
        return self

    def search(self, queries: Vectors, top: int) -> list[list[tuple[str, float]]]:
        """Each query's nearest entries with their cosines. Ties go to the earlier entry."""
        rows = np.empty((len(queries), 0), np.int64)
        distances = np.empty((len(queries), 0), np.float32)
        starts = np.cumsum([0, *self.segments.values()])
        for segment, start in zip(self.segments, starts, strict=False):
            best = [
                (found := nearest(row, top), row[found])
                for row in cosine_distances(queries, self._vectors(segment))
            ]
            rows = np.hstack([rows, [start + found for found, _ in best]])
            distances = np.hstack([distances, [values for _, values in best]])
            order = np.argsort(distances, axis=1, kind="stable")[:, :top]
            rows, distances = (
                np.take_along_axis(rows, order, 1),
                np.take_along_axis(distances, order, 1),
            )
        names = np.empty(rows.shape, object)
        for segment, start, stop in zip(self.segments, starts, starts[1:], strict=False):
            if (inside := (rows >= start) & (rows < stop)).any():
                names[inside] = np.array(self._names(segment), object)[rows[inside] - start]
        return [
            list(zip(*pair, strict=True))
            for pair in zip(names.tolist(), (-distances).tolist(), strict=True)
        ]

    def _names(self, segment: str) -> list[str]:
        try:
            names: list[str] = json.loads((self.folder / f"{segment}.json").read_bytes())
        except (OSError, ValueError) as error:
            raise self._damaged(segment) from error
        return names

    def _vectors(self, segment: str) -> Vectors:
        try:
            return np.asarray(
                np.load(self.folder / f"{segment}.npy", mmap_mode="r", allow_pickle=False)
            )
        except (OSError, ValueError, EOFError) as error:
            raise self._damaged(segment) from error

    def _damaged(self, segment: str) -> LreidError:
        return LreidError(
            f"cannot read {segment} of {self.folder}; if the gallery was being changed just now, "
            "try again, or else restore it from a copy"
        )

    def _write(self, names: Sequence[str], vectors: Vectors) -> dict[str, int]:
        written = {}
        for start in range(0, len(names), SEGMENT_ROWS):
            segment, piece = f"segment_{uuid.uuid4().hex}", slice(start, start + SEGMENT_ROWS)
            files.write_json(self.folder / f"{segment}.json", list(names[piece]))
            with files.replacing(self.folder / f"{segment}.npy") as file:
                np.save(file, np.asarray(vectors[piece], np.float32))
            written[segment] = len(names[piece])
        return written
