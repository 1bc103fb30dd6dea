"""The labelled data of a site: its pictures, who is in them, and which of them train and test."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from lreid_jax.data.crops import Crops

TRAIN, QUERY, GALLERY = PARTS = ("train", "query", "gallery")
MAX_IMAGES = 5_000_000

Rows = Int[np.ndarray, "_rows"]


class Split(NamedTuple):
    query: Rows
    gallery: Rows


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Labels are text and local to the site. `train` and `splits` hold positions in `images`."""

    name: str
    images: Crops
    train: Rows
    splits: tuple[Split, ...]  # Scores are their mean. `train` goes with the first.
    protocol: str  # How the splits were made, in words.
    benchmark: str | None = None
    notes: tuple[str, ...] = ()  # What reading it left out or assumed.
    faults: tuple[str, ...] = ()  # What reading it found wrong. The check refuses these.
    reading: str | None = None  # Which folder levels or columns gave the labels, in words.

    @property
    def identities(self) -> Sequence[str]:
        return self.images.identities or ()

    @property
    def cameras(self) -> Sequence[str] | None:
        return self.images.cameras

    @functools.cached_property
    def people(self) -> Int[np.ndarray, "images"]:
        return codes(self.identities)

    @functools.cached_property
    def camera_codes(self) -> Int[np.ndarray, "images"] | None:
        return None if self.cameras is None else codes(self.cameras)

    @functools.cached_property
    def labels(self) -> Int[np.ndarray, "train"]:
        """The class of each training image, from 0 in the order of the identities."""
        return np.unique(self.people[self.train], return_inverse=True)[1].astype(np.int32)

    @property
    def classes(self) -> int:
        return int(self.labels.max(initial=-1)) + 1

    @functools.cached_property
    def test(self) -> Rows:
        """Every image that some split tests on."""
        return np.unique(
            np.concatenate([as_rows([]), *(rows for split in self.splits for rows in split)])
        )

    @functools.cached_property
    def test_images(self) -> Crops:
        return self.images.take(self.test)

    def rows_of(self, people: np.ndarray) -> Rows:
        """Every image of these people."""
        return np.flatnonzero(np.isin(self.people, people))

    @property
    def parts(self) -> dict[str, Rows]:
        """The training images and the first split."""
        first = self.splits[0] if self.splits else Split(as_rows([]), as_rows([]))
        return dict(zip(PARTS, (self.train, *first), strict=True))

    def replace(self, **changes: object) -> "Dataset":
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    def noting(self, *notes: str) -> "Dataset":
        return self.replace(notes=(*self.notes, *notes))


class Entry(NamedTuple):
    """One picture, as a reader finds it."""

    name: str
    identity: str
    camera: str | None = None
    part: str | None = None


def dataset_of(name: str, source: Crops, entries: Iterable[Entry], protocol: str) -> Dataset:
    """A dataset of `entries` in the order of their names, split by their parts."""
    table = sorted(entries, key=lambda entry: entry.name)
    train, query, gallery = (
        as_rows(i for i, e in enumerate(table) if e.part == part) for part in PARTS
    )
    with_cameras = any(entry.camera is not None for entry in table)
    images = Crops(
        [entry.name for entry in table],
        source.read,
        identities=[entry.identity for entry in table],
        cameras=[entry.camera or "" for entry in table] if with_cameras else None,
    )
    return Dataset(
        name,
        images,
        train,
        (Split(query, gallery),) if len(query) or len(gallery) else (),
        protocol,
    )


def as_rows(rows: Iterable[int]) -> Rows:
    return np.fromiter(rows, np.int64)


def natural_key(label: str) -> tuple[list[str | tuple[int, str]], str]:
    """Sorts 3 before 122, and keeps 007 and 7 apart."""
    pieces = re.split(r"([0-9]+)", label)
    key = [(len(p.lstrip("0")), p.lstrip("0")) if i % 2 else p for i, p in enumerate(pieces)]
    return key, label


def codes(labels: Sequence[str]) -> Int[np.ndarray, "labels"]:
    """Numbers the labels from 0 in natural order."""
    number = {label: code for code, label in enumerate(sorted(set(labels), key=natural_key))}
    return as_rows(map(number.__getitem__, labels))


def loose_form(label: str) -> str:
    """What is left of a label whichever way a spreadsheet rewrote it."""
    return label.casefold().lstrip("0")
