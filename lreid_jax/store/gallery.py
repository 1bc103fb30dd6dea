"""A gallery on disk: entries in SQLite, beside their unit vectors of one space.

A write adds vector files, commits to the database and only then deletes the old files, so a kill
at any moment leaves the gallery as it was before or after.
"""

import contextlib
import fnmatch
import itertools
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lreid_jax.data.loading import prefetch
from lreid_jax.runtime import files, records
from lreid_jax.runtime.errors import Damaged, LreidError
from lreid_jax.store import entries, gallery_format_1, segments
from lreid_jax.store.database import FORMAT, Database
from lreid_jax.store.embeddings import Space
from lreid_jax.store.entries import Entry
from lreid_jax.store.segments import SEGMENT_FILES, Ids, Segment, Vectors

MANIFEST, DATABASE = "gallery.json", "entries.sqlite"
OWN_FILES = (SEGMENT_FILES, DATABASE, f"{DATABASE}-journal")


def exists(folder: Path) -> bool:
    """False if a new gallery may go there."""
    return records.exists(folder / MANIFEST, "gallery", OWN_FILES)


def _manifest(folder: Path) -> records.Record:
    if not exists(folder):
        raise LreidError(f"there is no gallery in {folder}; `lreid index` creates one")
    return records.read(folder / MANIFEST, FORMAT, FORMAT)


@contextlib.contextmanager
def reading(folder: Path) -> Iterator["Gallery"]:
    """One state of the gallery, whatever writers do meanwhile. Do not write within the block."""
    manifest = _manifest(folder)
    old = manifest if manifest["format"] == 1 else None
    if old and files.can_write_in(folder):
        with writing(folder):
            old = None
    with Database.opened(folder / DATABASE, "memory" if old else "rw") as database:
        if old:
            with records.reading(folder / MANIFEST):
                gallery_format_1.fill(database, folder, old)
        database.begin_reading()
        yield Gallery(folder, database)


@contextlib.contextmanager
def writing(folder: Path, space: Space | None = None) -> Iterator["Writer"]:
    """Waits for other writers. With `space`, the gallery is created if absent, or must be of it."""
    if space is None:
        _manifest(folder)  # Refuses a wrong folder before the lock would create it.
    with files.locked(folder):
        if space and not exists(folder):
            with records.creating(folder / MANIFEST, {"format": FORMAT}), _new(folder) as database:
                state = {"space": space._asdict(), "home": os.path.realpath(folder)}
                database.commit(state | {"segments": [], "calibration": None, "erasing": []})
        if (manifest := _manifest(folder))["format"] == 1:
            with _new(folder) as database, records.reading(folder / MANIFEST):
                gallery_format_1.fill(database, folder, manifest)
            records.write(folder / MANIFEST, {"format": FORMAT})
        with Database.opened(folder / DATABASE) as database:
            writer = Writer(folder, database)
            if space and writer.space.fingerprint != space.fingerprint:
                raise LreidError(f"another process made {folder} meanwhile; run the command again")
            writer.catch_up()
            yield writer


def _new(folder: Path) -> contextlib.AbstractContextManager[Database]:
    """Any database that is there was cut short before its manifest was written."""
    for name in OWN_FILES[1:]:
        (folder / name).unlink(missing_ok=True)
    return Database.opened(folder / DATABASE, "rwc")


class Gallery:
    def __init__(self, folder: Path, database: Database) -> None:
        self.folder, self._database, self._state = folder, database, database.state()
        self._home = os.path.realpath(folder)

    @property
    def space(self) -> Space:
        return Space(**self._state["space"])

    @property
    def calibration(self) -> dict[str, Any] | None:
        return self._state["calibration"] or None

    @property
    def segments(self) -> list[Segment]:
        return [Segment(*fields) for fields in self._state["segments"]]

    def __len__(self) -> int:
        return sum(segment.rows for segment in self.segments)

    def require_whole(self) -> None:
        if self._database.count() != len(self):
            raise Damaged(self._database.path)

    def entries(self, ids: Collection[int] | None = None) -> dict[int, Entry]:
        found, old_home = self._database.entries(ids), self._state["home"]
        return {id: entries.moved(entry, old_home, self._home) for id, entry in found}

    def blocks(
        self, use: Callable[[Vectors], np.ndarray] = np.asarray
    ) -> Iterator[tuple[Ids, np.ndarray]]:
        """All vectors in order, checked, and at most `SEGMENT_ROWS` at a time.

        `use` is applied to them in the thread that has just checked them, while they are cached.
        """
        own = [(segment, self._database.ids_of(segment.name)) for segment in self.segments]

        def checked(index: int) -> list[tuple[Ids, np.ndarray]]:
            segment, ids = own[index]
            vectors, size = segment.vectors(self.folder, ids), segments.SEGMENT_ROWS
            return [(ids[x:][:size], use(vectors[x:][:size])) for x in range(0, len(ids), size)]

        return itertools.chain.from_iterable(prefetch(checked, 0, len(own)))


class Writer(Gallery):
    """Holds the folder's lock."""

    def add(self, new: Sequence[Entry], vectors: Vectors) -> int:
        """Each takes the place of any entry of its name. Returns how many did."""
        replaced = {id for entry in new for id in self._database.ids_named(entry.name)}
        kept, written = self._without(replaced)
        first = max((segment.last_id for segment in self.segments), default=-1) + 1
        ids = np.arange(first, first + len(new), dtype="<i8")
        numbered = list(enumerate(entries.with_aliases(new), first))
        # Taking in the small segments at the end keeps their number logarithmic.
        while kept and kept[-1].rows <= min(2 * len(ids), segments.SEGMENT_ROWS - len(ids)):
            last = kept.pop()
            own = written.pop(last) if last in written else self._database.ids_of(last.name)
            ids = np.concatenate([own, ids])
            vectors = np.concatenate([last.vectors(self.folder, own), vectors])
        tail = dict(segments.written(self.folder, ids, vectors))
        changes = {"segments": [*kept, *tail], "erasing": []}  # `catch_up` has finished that.
        self._commit(changes, written | tail, gone=replaced, entries=numbered)
        return len(replaced)

    def erase(self, paths: Sequence[str]) -> int:
        """Erases the entries at or below these absolute paths, and returns their number."""
        self.require_whole()
        found = entries.at_or_below(self._database.entries(), paths)
        unfinished = self._state["erasing"]
        missing = [x for x in paths if not found[x] and files.fingerprint(x) not in unfinished]
        if gone := set() if missing else set().union(*found.values()):
            kept, written = self._without(gone)
            erasing = [*unfinished, *map(files.fingerprint, paths)]
            self._commit({"segments": kept, "erasing": erasing}, written, gone=gone)
        self._finish_erasing()
        if missing:
            raise LreidError(
                f"{self.folder} has no entry at or below {missing[0]}, so nothing was removed; "
                "check the path"
            )
        return len(gone)

    def calibrate(self, calibration: dict[str, Any]) -> None:
        self._commit({"calibration": calibration})

    def catch_up(self) -> None:
        """With writers that were killed, and with a move of the folder."""
        self._sweep()
        if self._state["erasing"]:
            self._database.rebuild()
        if self._state["home"] != self._home:
            self._commit({"home": self._home}, entries=self.entries().items())

    def _finish_erasing(self) -> None:
        """Until then, the same request again succeeds although it finds no entry."""
        if self._state["erasing"]:
            self._database.rebuild()
            self._commit({"erasing": []})

    def _without(self, gone: Collection[int]) -> tuple[list[Segment], dict[Segment, Ids]]:
        """The segments as they will be, and the ids in those that had to be written anew."""
        kept, written, unwanted = [], dict[Segment, Ids](), np.array(sorted(gone), np.int64)
        last_ids = [segment.last_id for segment in self.segments]
        touched = set(np.searchsorted(last_ids, unwanted).tolist())
        for index, segment in enumerate(self.segments):
            if index not in touched:
                kept.append(segment)
                continue
            ids = self._database.ids_of(segment.name)
            near = unwanted[slice(*np.searchsorted(unwanted, [ids[0], ids[-1] + 1]))]
            stays, vectors = ~np.isin(ids, near), segment.vectors(self.folder, ids)
            own = dict(segments.written(self.folder, ids[stays], vectors[stays]))
            kept, written = [*kept, *own], written | own
        return kept, written

    def _commit(
        self, changes: records.Record, written: dict[Segment, Ids] | None = None, **rows: Any
    ) -> None:
        state = self._state | changes
        self._database.commit(
            state,
            new_segments=[(segment.name, ids) for segment, ids in (written or {}).items()],
            old_segments={x.name for x in self.segments} - {x[0] for x in state["segments"]},
            **rows,
        )
        self._state = state
        self._sweep()

    def _sweep(self) -> None:
        wanted = {f"{segment.name}.npy" for segment in self.segments}
        present = set(fnmatch.filter(os.listdir(self.folder), SEGMENT_FILES))
        if lost := sorted(wanted - present):  # The others may then be all that is left of it.
            raise Damaged(self.folder / lost[0])
        for name in present - wanted:
            (self.folder / name).unlink()
        files.remove_drafts(self.folder, r"segment_\w{32}\.\w+|\.?gallery\.json.*")
