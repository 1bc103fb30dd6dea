"""Keeping, searching and calibrating galleries."""

import itertools
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lreid_jax.api import Overrides
from lreid_jax.api.opening import (
    EMBEDDING,
    TESTING,
    ModelLike,
    embedded,
    held_out,
    opened,
    readable,
)
from lreid_jax.data.catalog import ImagesLike
from lreid_jax.data.crops import Crops
from lreid_jax.inference import calibration
from lreid_jax.inference import picture as pictures
from lreid_jax.inference.search import nearest_entries
from lreid_jax.model.model import Model, retried
from lreid_jax.model.spaces import UNKNOWN
from lreid_jax.runtime import files
from lreid_jax.runtime.errors import LreidError, Superseded, some
from lreid_jax.runtime.files import PathLike
from lreid_jax.store import gallery as galleries
from lreid_jax.store.embeddings import Space
from lreid_jax.store.entries import Entry, absolute
from lreid_jax.store.gallery import Gallery

MAX_TOP = 10_000


@retried
def index(
    model: ModelLike,
    images: ImagesLike,
    gallery: PathLike,
    *,
    site: str | None = None,
    overrides: Overrides = None,
) -> dict[str, Any]:
    """Creates or extends a gallery. Entries are named by absolute path; a known one is replaced."""
    model = opened(model, overrides, EMBEDDING, routes=site is None)
    folder = files.local(gallery, "the gallery")
    extends = galleries.exists(folder)
    named = None if extends or site is None else model.named_space(site)
    space = _space_of(model, folder, site) if extends else named
    files.require_writable(folder / galleries.MANIFEST)
    crops = readable(model, images)
    crops = crops.take({absolute(name): row for row, name in enumerate(crops.names)}.values())
    if space and site is None:
        _require_same_site(model, crops, space, folder)
    _, vectors, space = embedded(model, crops, space)
    with galleries.writing(folder, space) as writer:
        replaced = writer.add(_entries(crops), vectors)
        return {"added": len(crops) - replaced, "replaced": replaced, **_summary(writer)}


def unindex(paths: PathLike | Iterable[PathLike], gallery: PathLike) -> dict[str, Any]:
    """Erases the entries of these images or folders, which need not exist any more."""
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    wanted = [absolute(files.named(path, "the images to erase")) for path in given]
    with galleries.writing(files.local(gallery, "the gallery")) as writer:
        return {"removed": writer.erase(wanted), **_summary(writer)}


@retried
def search(
    model: ModelLike,
    images: ImagesLike,
    gallery: PathLike,
    *,
    top: int = 10,
    picture: PathLike | None = None,
    overrides: Overrides = None,
) -> list[dict[str, Any]]:
    """Each image's nearest entries. "match" is None if none reaches the gallery's threshold."""
    model, folder = opened(model, overrides, EMBEDDING), files.local(gallery, "the gallery")
    if not 1 <= top <= MAX_TOP:
        raise LreidError(f"--top must be from 1 to {MAX_TOP:,}, not {top}")
    space, crops = _space_of(model, folder), readable(model, images)
    path = None if picture is None else files.local(picture, "--picture")
    if path is not None:
        pictures.require_room(path, crops.names)
    queries = embedded(model, crops, space)
    with galleries.reading(folder) as stored:
        if stored.space.fingerprint != space.fingerprint:
            raise Superseded(f"another process replaced {gallery}; try again")
        if not len(stored):
            raise LreidError(f"{gallery} is empty; add images with `lreid index`")
        threshold, found = _threshold(stored), nearest_entries(stored, queries.embeddings, top)
    least = -math.inf if threshold is None else threshold
    rows = [
        {"query": query, "rank": rank, "match": match, "score": score}
        for query, own in zip(queries.names, found, strict=True)
        for rank, (match, score) in enumerate(
            calibration.accepted([(entry.name, score) for entry, score in own], least), start=1
        )
    ]
    if path is not None:
        pictures.draw_matches(rows, path)
    return rows


@retried
def calibrate(
    model: ModelLike,
    data: PathLike,
    gallery: PathLike,
    false_accept: float,
    *,
    site: str | None = None,
    overrides: Overrides = None,
) -> dict[str, Any]:
    """Sets the gallery's threshold so that about this share of strangers' queries find a match.

    `data` is a labelled site from the gallery's cameras. Only its test people are used.
    """
    model = opened(model, overrides, TESTING, routes=site is None)
    folder = files.local(gallery, "the gallery")
    if not 0 < false_accept < 1:
        raise LreidError(
            f"--false-accept is a share between 0 and 1, such as 0.01, not {false_accept}"
        )
    space = _space_of(model, folder, site)
    files.require_writable(folder / galleries.MANIFEST)
    tested = held_out(model, data).report.data
    rows = calibration.choose_images(tested)
    crops = tested.images.take(rows)
    if site is None:
        _require_same_site(model, crops, space, folder)
    vectors = embedded(model, crops, space).embeddings
    table = calibration.calibrate(vectors, tested.people[rows], false_accept)
    with galleries.writing(folder, space) as writer:
        writer.calibrate(table)
        return {key: table[key] for key in ("false_accept", "people", "images")} | _summary(writer)


def _space_of(model: Model, folder: Path, site: str | None = None) -> Space:
    with galleries.reading(folder) as stored:
        return model.stored_space(stored.space, folder, site)


def _require_same_site(model: Model, crops: Crops, space: Space, folder: Path) -> None:
    # The site of an unknown one's gallery may have been learned since.
    others = {*(model.sites if space.site else space.mixture)} - {space.site}
    others -= {*model.twins(space.site)}
    if others and (found := [site for site in model.sites_in(crops) if site in others]):
        whose = space.site or UNKNOWN
        raise LreidError(
            f"many of these images come from the site {some(found)}, but the site of {folder} is "
            f"{whose}; use another gallery, or insist with --site {whose}"
        )


def _entries(crops: Crops) -> list[Entry]:
    columns: Any = (crops.cameras, crops.tracks, crops.times, crops.boxes)
    known = zip(*(column or itertools.repeat(None) for column in columns), strict=False)
    return [
        Entry(absolute(name), None, *own) for name, own in zip(crops.names, known, strict=False)
    ]


def _threshold(gallery: Gallery) -> float | None:
    table = gallery.calibration
    return calibration.threshold_at(table, len(gallery)) if table else None


def _summary(gallery: Gallery) -> dict[str, Any]:
    return {
        "entries": len(gallery),
        "site": gallery.space.site,
        "space": gallery.space.fingerprint,
        "threshold": _threshold(gallery),
    }
