"""Writes that a kill or a full disk cannot leave half done."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from lreid_jax.errors import LreidError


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
        raise LreidError(
            f"cannot write {path}: {error.strerror}; free some space or choose another place"
        ) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def remove_drafts(folder: Path) -> None:
    """Deletes what a killed `replacing` left. Only the holder of the folder's lock may."""
    for draft in folder.glob(".*.partial"):
        draft.unlink()


def is_url(place: object) -> bool:
    return "://" in str(place)


def require_local(path: Path) -> None:
    """`Path` turns gs://bucket into the folder gs:/bucket, which no one means."""
    if path.parts and re.fullmatch(r"\w\w+:", path.parts[0]):
        raise LreidError(
            f"{path} is no local path; only a --workdir, given as text, and a site may be "
            "in a bucket"
        )


def require_writable(path: Path) -> None:
    """Fails now rather than after the work whose result goes to `path`."""
    require_local(path)
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if path.is_dir() or not parent.is_dir() or not os.access(parent, os.W_OK):
        raise LreidError(f"cannot write the file {path}; choose another place")


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json.dumps(value, indent=1, allow_nan=False).encode() + b"\n")


def read_versioned_json(path: Path, version: int) -> dict[str, Any]:
    """Reads one of our own files, unless a later release wrote it."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        found = content["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise LreidError(f"{path} is damaged or not ours; restore it from a copy") from error
    require_format(path, found, version)
    return content


def require_format(path: object, found: object, version: int) -> None:
    if found not in range(1, version + 1):
        raise LreidError(
            f"{path} has format {found} and this release reads format {version}; upgrade lreid_jax"
        )


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other writers out of `folder`. The system frees the lock if the process dies."""
    require_local(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise LreidError(
            f"another process is writing to {folder}; wait for it or choose another folder"
        ) from None
    with held:
        yield


def visible_files(folder: Path) -> list[Path]:
    """What `folder` holds besides locks, drafts and other hidden files."""
    return [path for path in folder.glob("*") if not path.name.startswith(".")]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(value: Any) -> str:
    """A short, stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
