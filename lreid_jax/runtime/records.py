"""Our own JSON records, each with a format version and a checksum."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lreid_jax.runtime import files
from lreid_jax.runtime.errors import Damaged, LreidError

CHECKSUM = "checksum"
Record = dict[str, Any]


def sealed(record: Mapping[str, Any]) -> Record:
    return {**record, CHECKSUM: files.fingerprint(record)}


def write(path: Path, record: Mapping[str, Any]) -> None:
    files.write_json(path, sealed(record))


def verified(record: Any, owner: object, newest: int, sealed_from: int | None = None) -> Record:
    """`record` without its checksum, which no format from `sealed_from` on may lack."""
    if not isinstance(record, dict) or not isinstance(version := record.get("format"), int):
        raise Damaged(owner)
    content = {key: value for key, value in record.items() if key != CHECKSUM}
    if CHECKSUM in record and record[CHECKSUM] != files.fingerprint(content):
        raise Damaged(owner)
    if version > newest:
        raise LreidError(
            f"{owner} has format {version} and this release reads format {newest}; upgrade "
            "lreid_jax"
        )
    if CHECKSUM not in record and sealed_from is not None and version >= sealed_from:
        raise Damaged(owner)
    return content


def read(path: Path, newest: int, sealed_from: int | None = None) -> Record:
    with reading(path):
        return verified(json.loads(path.read_bytes()), path, newest, sealed_from)


@contextlib.contextmanager
def reading(owner: object) -> Iterator[None]:
    """Whatever lacks a part, or has one of the wrong kind, is damaged."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Damaged(owner) from error


def _announced(manifest: Path) -> Path:
    return manifest.with_name(f".{manifest.name}.first")


@contextlib.contextmanager
def creating(manifest: Path, record: Mapping[str, Any]) -> Iterator[None]:
    """Around a folder's first write. The manifest lies there under a hidden name meanwhile,
    which tells a write that was cut short from a folder that has lost its manifest."""
    write(_announced(manifest), record)
    yield
    _announced(manifest).touch()  # Files go into a bucket in the order of their times.
    _announced(manifest).replace(manifest)


def exists(manifest: Path, kind: str, own_files: Iterable[str]) -> bool:
    """Whether the manifest is there. If not, its folder must be fit for a new model or gallery.

    `own_files` are glob patterns for all else that such a folder holds.
    """
    folder = manifest.parent
    if manifest.is_file():
        return True
    held = set(files.visible_files(folder))
    own = {path for pattern in own_files for path in folder.glob(pattern)}
    announced = _announced(manifest).exists()
    if manifest.is_file():  # Another process has just finished its first write.
        return True
    if not announced and any(path.is_file() for path in own):
        raise LreidError(
            f"the {kind} in {folder} is damaged: {manifest.name} is missing. Restore that file "
            "from a copy, or choose another folder"
        )
    inside = {inner for path in held & own for inner in files.visible_files(path)}
    if folder.is_file() or (held | inside) - own:
        inner = folder / kind
        hint = f"did you mean {inner}?" if inner.is_dir() else f"name a {kind} or a new folder"
        raise LreidError(f"there is no {kind} in {folder}, which holds other files; {hint}")
    return False
