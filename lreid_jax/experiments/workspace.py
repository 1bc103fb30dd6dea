"""Where a process keeps a run's files, given that one host writes, perhaps to a bucket."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from lreid_jax.experiments import results
from lreid_jax.runtime import buckets, files, hosts, records

OUTPUTS = ("model", "checkpoints", "tensorboard", results.FILE, *results.REPORT_FILES)


class WorkFolder(NamedTuple):
    place: str  # As the user knows it.
    folder: Path
    publish: Callable[[], None]  # Makes the changes to `folder` last.


def _drop_half_copied_model(folder: Path) -> None:
    """The first site's files arrive before their manifest, and its checkpoints are still there."""
    model, record = folder / "model", folder / results.RECORD
    unfinished = record.exists() and not records.read(record, results.FORMAT)["steps"]
    if unfinished and model.exists() and not (model / "model.json").exists():
        shutil.rmtree(model)


@contextlib.contextmanager
def opened(workdir: str | Path) -> Iterator[WorkFolder]:
    """Every host but the writer works on a copy, which is thrown away."""
    place = os.fspath(workdir)
    if hosts.is_writer() and not files.is_url(place):
        yield WorkFolder(place, files.local(place, "--workdir"), lambda: None)
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = buckets.Copy(place, Path(folder), (results.RECORD, *OUTPUTS))
        copy.download()
        _drop_half_copied_model(copy.folder)
        yield WorkFolder(place, copy.folder, copy.upload if hosts.is_writer() else lambda: None)
