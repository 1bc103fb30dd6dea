"""Galleries of format 1, which kept their names in a JSON file beside each segment."""

import json
import os
from pathlib import Path

import numpy as np

from lreid_jax.runtime import records
from lreid_jax.runtime.errors import Damaged
from lreid_jax.store import segments
from lreid_jax.store.database import Database
from lreid_jax.store.entries import Entry, with_aliases


def fill(database: Database, folder: Path, manifest: records.Record) -> None:
    """The vector files stay as they are. They have no checksums, but each row has unit length."""
    entries: list[Entry] = []
    found = {}
    for name, rows in manifest["segments"].items():
        path = folder / f"{name}.json"
        try:
            if len(names := json.loads(path.read_bytes())) != rows:
                raise ValueError("names are missing")
            vectors = np.load(path := path.with_suffix(".npy"), mmap_mode="r", allow_pickle=False)
            if len(vectors) != rows or not np.allclose(np.vecdot(vectors, vectors), 1, atol=1e-3):
                raise ValueError("these are not the vectors")
        except (FileNotFoundError, ValueError, EOFError) as error:
            raise Damaged(path) from error
        ids = np.arange(len(entries), len(entries) + rows, dtype="<i8")
        content = np.memmap(path, np.uint8, "r").data
        found[segments.described(name, ids, vectors.shape[1], content)] = ids
        entries += with_aliases(map(Entry, names))
    state = {
        "space": manifest["space"],
        "home": os.path.realpath(folder),
        "segments": list(found),
        "calibration": manifest["calibration"],
        "erasing": [],
    }
    new_segments = [(segment.name, ids) for segment, ids in found.items()]
    database.commit(state, entries=enumerate(entries), new_segments=new_segments)
