"""A local working copy of a folder that lies elsewhere, such as gs://bucket/run."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import fsspec

from lreid_jax.runtime.errors import LreidError, first_line

ARCHIVE = ".tar"


@contextlib.contextmanager
def _reaching(place: str) -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
    try:
        yield fsspec.url_to_fs(place)
    except Exception as error:  # Each storage library has errors of its own.
        raise LreidError(
            f"cannot use {place} ({first_line(error)}); check its name and your access, and that "
            "its fsspec driver is installed: gcsfs for gs://, s3fs for s3://"
        ) from error


class Copy:
    """A bucket cannot rename, but it replaces one object at once. So each checkpoint travels as
    one archive, and changes are uploaded in the order in which they were made."""

    def __init__(self, place: str, folder: Path, names: tuple[str, ...]) -> None:
        """Only the files and folders in `names` are copied, and no others are ever deleted."""
        self.place, self.folder, self.names = place, folder, names
        self._uploaded: dict[str, int] = {}

    def download(self) -> None:
        with _reaching(self.place) as (storage, root):
            for remote in (path for name in self.names for path in storage.find(f"{root}/{name}")):
                relative = PurePosixPath(remote).relative_to(root)
                if any(part.startswith(".") for part in relative.parts):
                    continue
                (path := self.folder / relative).parent.mkdir(parents=True, exist_ok=True)
                storage.get_file(remote, str(path))
                if path.suffix == ARCHIVE:
                    shutil.unpack_archive(path, path.with_suffix(""), filter="data")
                    path.unlink()
        self._uploaded = self._objects()

    def upload(self) -> None:
        """Deletes what is gone only after all that is new has arrived."""
        current = self._objects()
        with _reaching(self.place) as (storage, root), tempfile.TemporaryDirectory() as scratch:
            # A `.json` file describes the others, even if the clock cannot tell them apart.
            for name in sorted(current, key=lambda name: (current[name], name.endswith(".json"))):
                if self._uploaded.get(name) != current[name]:
                    path = str(self.folder / name)
                    if name.endswith(ARCHIVE):
                        path = shutil.make_archive(
                            f"{scratch}/step", "tar", path.removesuffix(ARCHIVE)
                        )
                    storage.put_file(path, f"{root}/{name}")
            for name in self._uploaded.keys() - current.keys():
                storage.rm_file(f"{root}/{name}")
        self._uploaded = current

    def _objects(self) -> dict[str, int]:
        """The time of the last change to each."""

        def walk(path: Path) -> Iterator[tuple[str, int]]:
            name = path.relative_to(self.folder).as_posix()
            if path.is_file():
                yield name, path.stat().st_mtime_ns
            elif path.name.isdecimal():
                yield name + ARCHIVE, path.stat().st_mtime_ns
            else:
                for inner in path.glob("[!.]*"):
                    yield from walk(inner)

        return dict(found for name in self.names for found in walk(self.folder / name))
