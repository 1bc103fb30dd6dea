"""The model folder on disk. See docs/formats.md.

Files are written first and `model.json` last, so a model is always whole.
"""

import dataclasses
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from lreid_jax import files
from lreid_jax.errors import LreidError

FORMAT = 2
MANIFEST = "model.json"
SITE_FILES = f"sites/{'[0-9a-f]' * 16}.safetensors"
OWN_NAMES = ("sites", "backbone.safetensors", "inception.safetensors", "resnet.safetensors")


@dataclasses.dataclass(frozen=True)
class SiteRecord:
    name: str
    sha256: str  # Of its file, which is named after it: a site's name never enters a path.
    mixture: Mapping[str, Any]
    twins: list[str]  # Earlier sites that it cannot be told from.
    facts: dict[str, Any]  # Counts, steps, losses and the data's fingerprint.

    @property
    def file(self) -> str:
        return f"sites/{self.sha256[:16]}.safetensors"


@dataclasses.dataclass(frozen=True)
class Manifest:
    settings: dict[str, Any]
    weights: dict[str, dict[str, Any]]
    sites: tuple[SiteRecord, ...]


def read_manifest(folder: Path) -> Manifest | None:
    if not (folder / MANIFEST).is_file():
        return None
    content = files.read_versioned_json(folder / MANIFEST, FORMAT)
    try:
        if content["format"] == 1:
            _upgrade_format_1(content)
        sites = tuple(SiteRecord(**site) for site in content["sites"])
        return Manifest(content["settings"], content["weights"], sites)
    except (KeyError, TypeError) as error:
        raise LreidError(f"{folder / MANIFEST} is damaged; restore it from a copy") from error


def _upgrade_format_1(content: dict[str, Any]) -> None:
    content["settings"] |= {
        "steady": {"steady.native_input": False, "steady.halves": 0.0},
        "adalreid": {"adalreid.native_input": False},
    }[content["settings"]["method"]]
    for facts in (site["facts"] for site in content["sites"]):
        facts["benchmarks"] = [name for name in [facts.pop("benchmark")] if name]
        facts["fingerprints"] = [facts.pop("fingerprint")]
        facts["curves"] = {stage: {"loss": values} for stage, values in facts.pop("losses").items()}


def pack(arrays: Mapping[str, np.ndarray]) -> tuple[bytes, str]:
    """A safetensors file's bytes and their SHA-256."""
    # safetensors would silently scramble a transposed view.
    content = safetensors.numpy.save({name: np.array(x, order="C") for name, x in arrays.items()})
    return content, hashlib.sha256(content).hexdigest()


def commit(
    folder: Path, before: Manifest | None, after: Manifest, new_files: Mapping[str, bytes]
) -> None:
    """Changes the model from `before` to `after`, and deletes site files it no longer needs."""
    with files.locked(folder):
        if read_manifest(folder) != before:
            raise LreidError(f"another process changed {folder} meanwhile; run the command again")
        for name, content in new_files.items():
            files.write_bytes(folder / name, content)
        files.write_json(folder / MANIFEST, {"format": FORMAT, **dataclasses.asdict(after)})
        for path in set(folder.glob(SITE_FILES)) - {folder / site.file for site in after.sites}:
            path.unlink()
        files.remove_drafts(folder / "sites")


def is_free(folder: Path) -> bool:
    """Whether a new model may go into `folder`: it holds at most a first commit cut short."""
    ours = {*folder.glob(SITE_FILES), *(folder / name for name in OWN_NAMES)}
    return not folder.is_file() and ours >= {
        *files.visible_files(folder),
        *files.visible_files(folder / "sites"),
    }


def read_arrays(folder: Path, site: SiteRecord, prefix: str) -> dict[str, np.ndarray]:
    path = folder / site.file
    # Recognition reads a little of every site; only a site that is used is worth hashing.
    try:
        if prefix.startswith(("adapter", "network")) and files.file_digest(path) != site.sha256:
            raise ValueError("its hash differs")
        with safetensors.safe_open(path, "numpy") as file:
            names: list[str] = file.keys()
            return {name: file.get_tensor(name) for name in names if name.startswith(prefix)}
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise LreidError(
            f"{path}, the file of site {site.name!r}, is missing or damaged; restore it from a copy"
        ) from error
