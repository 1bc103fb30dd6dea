"""The model folder. Files are written first and `model.json` last, so it is always whole."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from lreid_jax.backbones.pixels import CLIP_REID, IMAGENET, Preprocessing
from lreid_jax.backbones.weights import Pin
from lreid_jax.runtime import files, records
from lreid_jax.runtime.errors import Damaged, LreidError, Superseded
from lreid_jax.settings.checked import NETWORKS, all_settings
from lreid_jax.settings.schema import Flat, Scope, Step

FORMAT = 3
MANIFEST = "model.json"
SITES, PEOPLE = "sites", "people"
HASHED = f"{'[0-9a-f]' * 16}.safetensors"
OWN_FILES = (
    *(name for kind in (SITES, PEOPLE) for name in (kind, f"{kind}/{HASHED}")),
    *(f"{setting}.safetensors" for setting in NETWORKS),
)

# For each revision that takes part, by its hash, its adapter's weight in each block.
Mixture = Mapping[str, Sequence[float]]
Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Blob:
    """A file of arrays that is named after its hash, so a site's name never enters a path."""

    folder: Path
    kind: str
    sha256: str
    _checked: set[tuple[int, ...]] = dataclasses.field(default_factory=set, compare=False)

    @property
    def path(self) -> Path:
        return self.folder / self.kind / f"{self.sha256[:16]}.safetensors"

    def read(self, prefix: str = "") -> Arrays:
        """The arrays whose names start so. The file is hashed again only if it has changed."""
        try:
            stat = self.path.stat()
            state = stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
            if state not in self._checked and files.file_digest(self.path) != self.sha256:
                raise Damaged(self.path)
            self._checked.add(state)
            with safetensors.safe_open(self.path, "numpy") as file:
                names: list[str] = file.keys()
                return {name: file.get_tensor(name) for name in names if name.startswith(prefix)}
        except FileNotFoundError as error:
            if (now := read_manifest(self.folder)) and self.path not in now.paths:
                raise Superseded(f"another process changed {self.folder}; try again") from error
            raise Damaged(self.path) from error


@dataclasses.dataclass(frozen=True)
class Revision:
    """One state of a site. Methods with one network point all sites at the same file."""

    site: str
    file: Blob
    mixture: Mixture  # The one it was trained under.
    twins: tuple[str, ...]  # Earlier sites that it cannot be told from.
    facts: dict[str, Any]  # How it was trained: counts, steps, losses and the data's fingerprint.
    people: Blob | None  # Digests of what it was trained on. Format 2 has none.

    @property
    def sha256(self) -> str:
        return self.file.sha256

    def read(self, prefix: str) -> Arrays:
        return self.file.read(prefix)


@dataclasses.dataclass(frozen=True)
class Manifest:
    settings: Flat
    weights: dict[str, Pin]
    preprocessing: Preprocessing
    revisions: tuple[Revision, ...]  # Oldest first.

    @property
    def newest(self) -> dict[str, Revision]:
        """What each site's name points at, in the order in which they were first learned."""
        return {revision.site: revision for revision in self.revisions}

    @property
    def paths(self) -> set[Path]:
        return {blob.path for x in self.revisions for blob in (x.file, x.people) if blob}


def pack(arrays: Mapping[str, np.ndarray]) -> tuple[bytes, str]:
    """A safetensors file's bytes and their SHA-256."""
    # safetensors would silently scramble a transposed view.
    content = safetensors.numpy.save({name: np.array(x, order="C") for name, x in arrays.items()})
    return content, hashlib.sha256(content).hexdigest()


def read_manifest(folder: Path) -> Manifest | None:
    """None if a new model may go into `folder`."""
    if not records.exists(folder / MANIFEST, "model", OWN_FILES):
        return None
    record = records.read(folder / MANIFEST, FORMAT, sealed_from=3)
    with records.reading(folder / MANIFEST):
        record = record if record["format"] == FORMAT else _from_format_2(record)
        training, pixels = record["training"], record["preprocessing"]
        revisions = tuple(
            Revision(
                own["site"],
                Blob(folder, SITES, own["sha256"]),
                own["mixture"],
                tuple(own["twins"]),
                how["facts"],
                how["people"] and Blob(folder, PEOPLE, how["people"]),
            )
            for own, how in zip(record["revisions"], training["revisions"], strict=True)
        )
        return Manifest(
            record["settings"] | training["settings"],
            {setting: Pin(**pin) for setting, pin in record["weights"].items()},
            Preprocessing(**pixels),
            revisions,
        )


def _from_format_2(old: records.Record) -> records.Record:
    hashes = {site["name"]: site["sha256"] for site in old["sites"]}
    revisions = [
        {
            "site": site["name"],
            "sha256": site["sha256"],
            "mixture": {hashes[name]: weights for name, weights in site["mixture"].items()},
            "twins": site["twins"],
        }
        for site in old["sites"]
    ]
    trained = [{"facts": site["facts"], "people": None} for site in old["sites"]]
    return old | {
        "preprocessing": dataclasses.asdict(IMAGENET if "resnet" in old["weights"] else CLIP_REID),
        "revisions": revisions,
        "training": {"settings": {}, "revisions": trained},
    }


def _as_record(manifest: Manifest) -> records.Record:
    """Embedding needs nothing of what stands under "training"."""
    embedding = {
        key
        for key, (*_, rule, _) in all_settings().items()
        if rule.scope is Scope.MODEL or rule.steps & (Step.LOAD | Step.ROUTE | Step.EMBED)
    }
    return {
        "format": FORMAT,
        "settings": {k: x for k, x in manifest.settings.items() if k in embedding},
        "weights": {setting: dataclasses.asdict(pin) for setting, pin in manifest.weights.items()},
        "preprocessing": dataclasses.asdict(manifest.preprocessing),
        "revisions": [
            {"site": x.site, "sha256": x.sha256, "mixture": x.mixture, "twins": x.twins}
            for x in manifest.revisions
        ],
        "training": {
            "settings": {k: x for k, x in manifest.settings.items() if k not in embedding},
            "revisions": [
                {"facts": x.facts, "people": x.people and x.people.sha256}
                for x in manifest.revisions
            ],
        },
    }


def commit(
    folder: Path, before: Manifest | None, after: Manifest, new_files: Mapping[Path, bytes]
) -> None:
    """Changes the model from `before` to `after`, and deletes the files that it no longer needs."""
    path, record = folder / MANIFEST, _as_record(after)
    with files.locked(folder):
        if read_manifest(folder) != before:
            raise LreidError(f"another process changed {folder} meanwhile; run the command again")
        with contextlib.nullcontext() if before else records.creating(path, record):
            for name, content in new_files.items():
                files.write_bytes(name, content)
        if before:
            records.write(path, record)
        _sweep(folder, after)


def sweep(folder: Path) -> None:
    """Finishes what a killed writer left undone."""
    with files.locked(folder):
        if manifest := read_manifest(folder):
            _sweep(folder, manifest)


def _sweep(folder: Path, manifest: Manifest) -> None:
    for kind in (SITES, PEOPLE):
        for path in set((folder / kind).glob(HASHED)) - manifest.paths:
            path.unlink()
        files.remove_drafts(folder / kind, r"\w{16}\.safetensors")
    files.remove_drafts(folder, r"\.?model\.json.*|\w+\.safetensors")
