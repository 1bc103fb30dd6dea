"""mAP, CMC and mINP, one block of queries at a time."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from lreid_jax.runtime.errors import LreidError

BLOCK_BYTES = 128 * 2**20
# XLA multiplies much faster than NumPy, but first copies the gallery and compiles.
XLA_FROM_MULTIPLY_ADDS = 10**10
NO_MATCH = "no query's person is in the gallery; give both the same identity labels"
NO_OTHER_CAMERA = (
    "the camera rule leaves no query a match, because each person's gallery images all come "
    "from the query's own camera; turn it off with --config.camera_rule=false"
)


class Labels(NamedTuple):
    people: Int[np.ndarray, "images"]
    cameras: Int[np.ndarray, "images"] | None = None  # Given, they turn the camera rule on.


@dataclasses.dataclass(frozen=True)
class Ranking:
    """Outcomes of the queries that have a match, as fractions."""

    precisions: Float[np.ndarray, "queries"]
    first_ranks: Int[np.ndarray, "queries"]
    inverse_penalties: Float[np.ndarray, "queries"]
    skipped: int

    @property
    def mean_ap(self) -> float:
        return float(self.precisions.mean())

    @property
    def mean_inp(self) -> float:
        return float(self.inverse_penalties.mean())

    def cmc(self, rank: int) -> float:
        return float(np.mean(self.first_ranks <= rank))


def block_rows(columns: int) -> int:
    return max(1, BLOCK_BYTES // (4 * columns))


def cosine_distances(
    queries: Float[np.ndarray, "queries d"], gallery: Float[np.ndarray, "gallery d"], block: int = 0
) -> Iterator[Float[np.ndarray, "gallery"]]:
    """Each unit query's negated cosines to the unit gallery. Adding 1 would only round them."""
    block = block or block_rows(len(gallery))
    blocks = (-queries[start : start + block] for start in range(0, len(queries), block))
    if len(queries) * gallery.size < XLA_FROM_MULTIPLY_ADDS:
        products: Iterator[np.ndarray] = (rows @ gallery.T for rows in blocks)
    else:
        from lreid_jax.evaluation.products import block_products  # `lreid check` needs no JAX.

        products = block_products(blocks, gallery)
    return itertools.chain.from_iterable(products)


def matches(query: Labels, gallery: Labels) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each query, the gallery positions that match it and those the camera rule removes."""
    order = np.argsort(gallery.people, kind="stable")
    starts, stops = (
        np.searchsorted(gallery.people[order], query.people, side) for side in ("left", "right")
    )
    for index, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        same_person = order[start:stop]
        if query.cameras is None or gallery.cameras is None:
            yield same_person, same_person[:0]
        else:
            same_camera = gallery.cameras[same_person] == query.cameras[index]
            yield same_person[~same_camera], same_person[same_camera]


def why_unmatched(query: Labels, gallery: Labels) -> str:
    """The cause, where no query has a match."""
    return NO_OTHER_CAMERA if np.isin(query.people, gallery.people).any() else NO_MATCH


def rank(
    distances: Iterable[Float[np.ndarray, "gallery"]], query: Labels, gallery: Labels
) -> Ranking:
    """Scores one row of distances per query. Ties go to the earlier gallery image."""
    outcomes = []
    for row, (right, removed) in zip(distances, matches(query, gallery), strict=True):
        if len(right):
            ranks = _ranks(row, right, removed)
            found = np.arange(1, len(ranks) + 1)
            outcomes.append((np.mean(found / ranks), ranks[0], len(ranks) / ranks[-1]))
    if not outcomes:
        raise LreidError(why_unmatched(query, gallery))
    precisions, first_ranks, penalties = map(np.array, zip(*outcomes, strict=True))
    return Ranking(precisions, first_ranks, penalties, len(query.people) - len(outcomes))


def _ranks(row: np.ndarray, right: np.ndarray, removed: np.ndarray) -> Int[np.ndarray, "matches"]:
    """The matches' ranks from 1, by counting what lies before each: no argsort is needed."""
    if np.isnan(row.sum()):
        raise LreidError(
            "an embedding is not a number; the model diverged, so train at a lower rate"
        )
    wanted = row[right]
    rivals = row <= wanted.max()
    rivals[removed] = False
    ordered = np.sort(row[rivals])
    before = np.searchsorted(ordered, wanted, "left")
    for value in np.unique(wanted[np.searchsorted(ordered, wanted, "right") - before > 1]):
        tied = wanted == value
        before[tied] += np.searchsorted(np.flatnonzero(rivals & (row == value)), right[tied])
    return np.sort(before) + 1


def nearest(row: Float[np.ndarray, "gallery"], count: int) -> Int[np.ndarray, "count"]:
    """The positions of the `count` smallest distances in order, ties by position."""
    # The minima of `count` disjoint pieces bound the answer, and cost one fast pass.
    count = min(count, len(row))
    pieces = row[: len(row) // count * count].reshape(count, -1)
    candidates = np.flatnonzero(row <= pieces.min(axis=1).max())
    return candidates[np.argsort(row[candidates], kind="stable")[:count]]
