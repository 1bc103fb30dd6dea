"""Where a process keeps a run's files, given that one host writes, perhaps to a bucket."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from lreid_jax.experiments import results
from lreid_jax.runtime import buckets, files, hosts

OUTPUTS = ("model", "checkpoints", "tensorboard", results.FILE, *results.REPORT_FILES)


class WorkFolder(NamedTuple):
    place: str  # As the user knows it.
    folder: Path
    publish: Callable[[], None]  # Makes the changes to `folder` last.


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
        yield WorkFolder(place, copy.folder, copy.upload if hosts.is_writer() else lambda: None)
