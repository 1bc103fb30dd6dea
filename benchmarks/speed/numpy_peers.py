"""Scoring and re-ranking with whole matrices, as the field does it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from speed import cases
from speed.cases import Split, Work

K1, K2, ORIGINAL_SHARE = 20, 6, 0.3


def rank(scratch: Path) -> Callable[[int], Work]:
    def of_size(queries: int) -> Work:
        query, gallery = cases.query_and_gallery(queries)
        return lambda: _scores(-query.vectors @ gallery.vectors.T, query, gallery)

    return of_size


def rerank(scratch: Path) -> Callable[[int], Work]:
    def of_size(queries: int) -> Work:
        query, gallery = cases.query_and_gallery(queries)
        return lambda: _scores(_reranked(query.vectors, gallery.vectors), query, gallery)

    return of_size


def _scores(distances: np.ndarray, query: Split, gallery: Split) -> list[float]:
    precisions, first_ranks = [], []
    for order, person, camera in zip(distances.argsort(axis=1), *query[1:], strict=True):
        same_person = gallery.people[order] == person
        kept = ~(same_person & (gallery.cameras[order] == camera))
        if len(ranks := np.flatnonzero(same_person[kept]) + 1):
            precisions.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
            first_ranks.append(ranks[0])
    found = np.array(first_ranks)[:, None] <= cases.RANKS
    return [float(np.mean(precisions)), *found.mean(axis=0).tolist()]


def _reranked(queries: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    everyone, count = np.concatenate([queries, gallery]), len(queries)
    distances = (-2 * everyone) @ everyone.T
    distances += 2
    distances /= distances.max(axis=1, keepdims=True)
    nearest = distances.argpartition(K1, axis=1)[:, : K1 + 1]
    nearest = np.take_along_axis(nearest, np.take_along_axis(distances, nearest, 1).argsort(), 1)

    def reciprocal(k: int) -> list[set[int]]:
        near = nearest[:, : k + 1]
        mutual = (near[near] == np.arange(len(near))[:, None, None]).any(axis=2)
        return [set(row[keep].tolist()) for row, keep in zip(near, mutual, strict=True)]

    halves, weights = reciprocal(round(K1 / 2)), np.zeros_like(distances)
    for row, own in enumerate(reciprocal(K1)):
        joining = (halves[x] for x in own if 3 * len(halves[x] & own) > 2 * len(halves[x]))
        members = list(own.union(*joining))
        closeness = np.exp(-distances[row, members])
        weights[row, members] = closeness / closeness.sum()
    smoothed = np.empty_like(weights)
    for row, near in enumerate(nearest[:, :K2]):
        weights[near].mean(axis=0, out=smoothed[row])

    by_neighbour, overlap = smoothed[count:].T.copy(), np.empty((count, len(gallery)), np.float32)
    for row, own in enumerate(smoothed[:count]):
        used = np.flatnonzero(own)
        overlap[row] = np.minimum(own[used, None], by_neighbour[used]).sum(axis=0)
    jaccard = 1 - overlap / (2 - overlap)
    return np.asarray((1 - ORIGINAL_SHARE) * jaccard + ORIGINAL_SHARE * distances[:count, count:])
