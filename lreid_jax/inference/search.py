"""The exact nearest entries of a gallery, one block of its vectors at a time."""

import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from lreid_jax.evaluation.ranking import XLA_FROM_MULTIPLY_ADDS
from lreid_jax.store.entries import Entry
from lreid_jax.store.gallery import Gallery
from lreid_jax.store.segments import SEGMENT_ROWS, Ids, Vectors

QUERIES_AT_ONCE = 8192


def nearest_entries(
    gallery: Gallery, queries: Float[np.ndarray, "queries dimensions"], top: int
) -> list[list[tuple[Entry, float]]]:
    """Each query's nearest entries with their cosines. Ties go to the earlier entry."""
    gallery.require_whole()
    found: list[list[tuple[Entry, float]]] = []
    for start in range(0, len(queries), QUERIES_AT_ONCE):
        own = queries[start : start + QUERIES_AT_ONCE]
        best = _Best(len(own), min(top, len(gallery)))
        for ids, scores in _scores(gallery, own):
            best.offer(ids, scores)
        ids, scores = best.settled()
        entries = gallery.entries(np.unique(ids).tolist())
        for row in zip(ids.tolist(), scores.tolist(), strict=True):
            found.append([(entries[id], score) for id, score in zip(*row, strict=True)])
    return found


def _scores(gallery: Gallery, queries: Vectors) -> Iterator[tuple[Ids, np.ndarray]]:
    if len(queries) == 1:  # BLAS would start threads of its own, which only get in the way.
        return gallery.blocks(lambda vectors: np.vecdot(vectors, queries)[:, None])
    if len(gallery) * queries.size < XLA_FROM_MULTIPLY_ADDS:
        return ((ids, vectors @ queries.T) for ids, vectors in gallery.blocks())
    from lreid_jax.evaluation.products import block_products

    def padded(vectors: Vectors) -> np.ndarray:
        """So that one compilation serves all."""
        missing = SEGMENT_ROWS - len(vectors)
        return np.pad(vectors, ((0, missing), (0, 0))) if missing else vectors

    named, multiplied = itertools.tee(gallery.blocks())
    products = block_products((padded(vectors) for _, vectors in multiplied), queries)
    return ((ids, x[: len(ids)]) for (ids, _), x in zip(named, products, strict=True))


class _Best:
    """Few scores beat a query's best so far, so those are collected and sorted only at times."""

    def __init__(self, queries: int, top: int) -> None:
        self._top, self._floor = top, np.full(queries, -np.inf, np.float32)
        self._found: list[tuple[np.ndarray, ...]] = []  # Queries, ids and scores.
        self._unsorted = 0

    def offer(self, ids: Ids, scores: Float[np.ndarray, "entries queries"]) -> None:
        floor = self._floor
        if np.isinf(floor[0]) and len(ids) >= self._top:
            # The maxima of `top` disjoint pieces bound the answer, and cost one fast pass.
            pieces = scores[: len(ids) // self._top * self._top].reshape(self._top, -1, len(floor))
            floor = np.nextafter(pieces.max(axis=1).min(axis=0), floor)
        rows, queries = np.divmod(np.flatnonzero(scores > floor), len(floor))
        if not len(rows):
            return
        self._found.append((queries, ids[rows], scores[rows, queries]))
        self._unsorted += len(rows)
        if self._unsorted >= self._top * len(floor):
            self._floor = self.settled()[1][:, -1]

    def settled(self) -> tuple[Int[np.ndarray, "queries top"], Float[np.ndarray, "queries top"]]:
        queries, ids, scores = map(np.concatenate, zip(*self._found, strict=True))
        order = np.lexsort((ids, -scores, queries))
        starts = np.searchsorted(queries[order], np.arange(len(self._floor)))
        kept = order[starts[:, None] + np.arange(self._top)]
        self._found = [tuple(x[kept.ravel()] for x in (queries, ids, scores))]
        self._unsorted = 0
        return ids[kept], scores[kept]
