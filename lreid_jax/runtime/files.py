"""Writes that a kill or a full disk cannot leave half done, and locks between writers."""

import contextlib
import hashlib
import itertools
import json
import os
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from lreid_jax.runtime import progress
from lreid_jax.runtime.errors import LreidError, first_line

PathLike = str | os.PathLike[str]
LOCK = ".lock"
POLL_SECONDS = 0.02


def is_url(place: object) -> bool:
    return "://" in str(place)


def named(path: PathLike, role: str) -> str:
    """The path that the user gave for `role`. An empty one would mean the working folder."""
    if not (text := os.fspath(path)).strip():
        raise LreidError(
            f"the path of {role} is empty, perhaps from an unset variable; give one, or write . "
            "for the working folder"
        )
    return os.path.expanduser(text)


def local(path: PathLike, role: str) -> Path:
    found = Path(named(path, role))
    # `Path` turns gs://bucket into the folder gs:/bucket, which no one means.
    if found.parts and re.fullmatch(r"\w\w+:", found.parts[0]):
        raise LreidError(
            f"{path} is no local path; only a --workdir, given as text, and a site may be "
            "in a bucket"
        )
    return found


def can_write_in(folder: Path) -> bool:
    """Tries it, in the nearest folder that exists: permission bits do not tell on every disk."""
    nearest = next(x for x in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(x))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError:
        return False
    return True


def require_writable(path: Path) -> None:
    """Fails now rather than after the work whose result goes to `path`."""
    if os.path.isdir(path) or not can_write_in(path.parent):
        raise LreidError(
            f"cannot write the file {path}; make its folder writable, or choose another place"
        )


def write_failure(path: object, error: Exception) -> LreidError:
    cause = getattr(error, "strerror", None) or first_line(error)
    return LreidError(f"cannot write {path} ({cause}); free some disk space or choose another disk")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yields a draft that takes the place of `path` once it is whole and on disk."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise write_failure(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def remove_drafts(folder: Path, name: str = ".+") -> None:
    """Deletes what a killed `replacing` left of files whose name fits the expression."""
    for path in folder.glob(".*.partial"):
        if re.fullmatch(rf"\.(?:{name})\.\d+\.partial", path.name):
            path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json.dumps(value, indent=1, allow_nan=False).encode() + b"\n")


@contextlib.contextmanager
def locked(folder: Path, wait: bool = True, transient: bool = False) -> Iterator[None]:
    """Keeps other writers out of `folder`. The system frees the lock if the process dies.

    A `transient` lock leaves no file behind, so that its folder can be removed once it is empty.
    """
    path, told = folder / LOCK, False
    for attempt in itertools.count():
        # Each attempt opens the file anew, since its last holder may have deleted it.
        with contextlib.suppress(FileNotFoundError, filelock.Timeout):
            folder.mkdir(parents=True, exist_ok=True)
            held = filelock.FileLock(path).acquire(blocking=False)
            break
        if not wait:
            raise LreidError(
                f"another process is writing to {folder}; wait for it or choose another folder"
            )
        if attempt * POLL_SECONDS > 2 and not told:
            told = True
            progress.say(f"Waiting for another process that is writing to {folder}.")
        time.sleep(POLL_SECONDS)
    with held:
        try:
            yield
        finally:
            if transient:
                path.unlink(missing_ok=True)


def visible_files(folder: Path) -> list[Path]:
    """What `folder` holds besides locks, drafts and other hidden files."""
    return [path for path in folder.glob("*") if not path.name.startswith(".")]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(value: Any) -> str:
    """A short, stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
