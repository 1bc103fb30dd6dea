"""Keeping, searching and calibrating galleries."""

import dataclasses
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lreid_jax import files
from lreid_jax.api import Overrides
from lreid_jax.api.inference import embed_images, held_out
from lreid_jax.data.catalog import PathLike
from lreid_jax.deploy import calibration
from lreid_jax.deploy.embeddings import Space
from lreid_jax.deploy.gallery import MANIFEST, Gallery
from lreid_jax.deploy.model import Model
from lreid_jax.errors import LreidError
from lreid_jax.reporting import matches

MAX_TOP = 10_000


def index(
    model: str | Path | Model,
    images: PathLike,
    gallery: str | Path,
    *,
    site: str | None = None,
    overrides: Overrides = None,
) -> dict[str, Any]:
    """Creates or extends a gallery. Entries are named by absolute path; a known one is replaced."""
    opened, folder = Model.open(model, overrides), Path(gallery)
    space, before = opened.named_space(site), Gallery.find(folder)
    if before is not None:
        space = opened.require(before.space, folder, site)
    files.require_writable(folder / MANIFEST)
    new = embed_images(opened, images, space)
    with files.locked(folder):
        before = _still(folder, new.space)
        rows = {_absolute(name): row for row, name in enumerate(new.names)}
        vectors = (
            new.embeddings if len(rows) == len(new.names) else new.embeddings[list(rows.values())]
        )
        after = before.changed(names=list(rows), vectors=vectors)
    added = len(after) - len(before)
    return {"added": added, "replaced": len(rows) - added, **_summary(after)}


def unindex(paths: Sequence[PathLike], gallery: str | Path) -> dict[str, Any]:
    """Erases the entries of these images or folders, which need not exist any more."""
    Gallery.open(Path(gallery))  # Refuses a wrong folder before the lock would create it.
    with files.locked(Path(gallery)):
        before, gone = Gallery.open(Path(gallery)), set()
        wanted, matched = {_absolute(path) for path in paths}, set()
        for name in before.names():
            if hits := wanted.intersection(_with_parents(name)):
                gone.add(name)
                matched |= hits
        if missing := sorted(wanted - matched):
            raise LreidError(
                f"{gallery} has no entry at or below {missing[0]}, so nothing was removed; "
                "check the path"
            )
        return {"removed": len(gone), **_summary(before.changed(remove=gone))}


def search(
    model: str | Path | Model,
    images: PathLike,
    gallery: str | Path,
    *,
    top: int = 10,
    picture: str | Path | None = None,
    overrides: Overrides = None,
) -> list[dict[str, Any]]:
    """Each image's nearest entries. "match" is None if none reaches the gallery's threshold."""
    opened, stored = Model.open(model, overrides), Gallery.open(Path(gallery))
    if not 1 <= top <= MAX_TOP:
        raise LreidError(f"--top must be from 1 to {MAX_TOP:,}, not {top}")
    if not len(stored):
        raise LreidError(f"{gallery} is empty; add images with `lreid index`")
    if picture is not None:
        matches.require_picture_path(Path(picture))
    queries = embed_images(opened, images, opened.require(stored.space, gallery))
    stored = _still(Path(gallery), queries.space)
    threshold = _threshold(stored)
    rows = [
        {"query": query, "rank": rank, "match": match, "score": score}
        for query, found in zip(queries.names, stored.search(queries.embeddings, top), strict=True)
        for rank, (match, score) in enumerate(
            calibration.accepted(found, -math.inf if threshold is None else threshold), start=1
        )
    ]
    if picture is not None:
        matches.draw_matches(rows, Path(picture))
    return rows


def calibrate(
    model: str | Path | Model,
    data: PathLike,
    gallery: str | Path,
    false_accept: float,
    *,
    overrides: Overrides = None,
) -> dict[str, Any]:
    """Sets the gallery's threshold so that about this share of strangers' queries find a match.

    `data` is a labelled site from the gallery's cameras. Only its test people are used.
    """
    opened, folder = Model.open(model, overrides), Path(gallery)
    if not 0 < false_accept < 1:
        raise LreidError(
            f"--false-accept is a share between 0 and 1, such as 0.01, not {false_accept}"
        )
    space = opened.require(Gallery.open(folder).space, folder)
    site = held_out(opened, data)
    rows = calibration.choose_images(site)
    vectors = opened.embed(site.images.take(rows), space.mixture)
    table = calibration.calibrate(vectors, site.people[rows], false_accept)
    with files.locked(folder):
        stored = dataclasses.replace(_still(folder, space), calibration=table).saved()
    return {key: table[key] for key in ("false_accept", "people", "images")} | _summary(stored)


def _still(folder: Path, space: Space) -> Gallery:
    """The gallery as it is now: another process may have written while this one embedded."""
    gallery = Gallery.find(folder)
    if gallery is not None and gallery.space.fingerprint != space.fingerprint:
        raise LreidError(f"another process created {folder} meanwhile; run the command again")
    return Gallery(folder, space) if gallery is None else gallery


def _threshold(gallery: Gallery) -> float | None:
    return (
        calibration.threshold_at(gallery.calibration, len(gallery)) if gallery.calibration else None
    )


def _summary(gallery: Gallery) -> dict[str, Any]:
    space = gallery.space
    return {
        "entries": len(gallery),
        "site": space.site,
        "space": space.fingerprint,
        "threshold": _threshold(gallery),
    }


def _absolute(path: PathLike) -> str:
    return os.fspath(path).rstrip("/") if files.is_url(path) else os.path.abspath(path)


def _with_parents(name: str) -> list[str]:
    return [name, *(name[:index] for index, letter in enumerate(name) if letter == "/")]
