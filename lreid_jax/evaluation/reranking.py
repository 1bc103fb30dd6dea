"""k-reciprocal re-ranking (Zhong et al., 2017), with sparse matrices throughout."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from lreid_jax.evaluation.ranking import cosine_distances, nearest

PAIRS_AT_ONCE = 256


def reranked_distances(
    queries: Float[np.ndarray, "queries d"],
    gallery: Float[np.ndarray, "gallery d"],
    k1: int = 20,
    k2: int = 6,
    original_share: float = 0.3,
) -> Iterator[Float[np.ndarray, "gallery"]]:
    """Each unit query's re-ranked distances to the unit gallery."""
    features = np.concatenate([queries, gallery])
    neighbours, farthest = _neighbours(features, max(k1 + 1, k2))
    expanded = _expanded_sets(neighbours, k1)
    rows, columns = expanded.coords
    weights = np.exp(-_pair_distances(features, rows, columns) / farthest[rows])
    weights /= np.bincount(rows, weights)[rows]
    encoded = sparse.csr_array((weights, (rows, columns)), shape=expanded.shape)
    encoded = _sets(neighbours[:, :k2]) @ encoded / neighbours[:, :k2].shape[1]

    by_neighbour = encoded[len(queries) :].T.tocsr()
    for index, row in enumerate(cosine_distances(queries, gallery)):
        own = slice(*encoded.indptr[index : index + 2])
        theirs = by_neighbour[encoded.indices[own]]
        smaller = np.minimum(np.repeat(encoded.data[own], np.diff(theirs.indptr)), theirs.data)
        overlap = np.bincount(theirs.indices, smaller, len(gallery))
        jaccard = 1 - overlap / (2 - overlap)
        yield (1 - original_share) * jaccard + original_share * _squared(row) / farthest[index]


def _squared(negated_cosines: np.ndarray) -> np.ndarray:
    return np.maximum(2 + 2 * negated_cosines, 0)


def _neighbours(features: np.ndarray, count: int) -> tuple[Int[np.ndarray, "n count"], np.ndarray]:
    """Each image's nearest, itself first, and its largest squared distance."""
    neighbours = np.empty((len(features), min(count, len(features))), np.int32)
    farthest = np.empty(len(features))
    for index, row in enumerate(cosine_distances(features, features)):
        farthest[index] = row.max()
        found = nearest(row, count)
        neighbours[index] = [index, *found[found != index][: len(found) - 1].tolist()]
    return neighbours, np.maximum(_squared(farthest), 1e-12)


def _sets(members: Int[np.ndarray, "n count"]) -> sparse.csr_array:
    n, count = members.shape
    parts = (np.ones(members.size, np.int32), members.flatten(), np.arange(n + 1) * count)
    return sparse.csr_array(parts, shape=(n, n))


def _reciprocal(neighbours: np.ndarray, k: int) -> sparse.csr_array:
    near = _sets(neighbours[:, : k + 1])
    return near.multiply(near.T).tocsr()


def _expanded_sets(neighbours: np.ndarray, k1: int) -> sparse.coo_array:
    """Each reciprocal set, joined by its members' smaller sets that lie mostly within it."""
    full, half = _reciprocal(neighbours, k1), _reciprocal(neighbours, round(k1 / 2))
    shared = full.multiply(full @ half.T).tocsr()
    shared.data = (3 * shared.data > 2 * np.diff(half.indptr)[shared.indices]).astype(np.int32)
    expanded = full + shared @ half
    expanded.eliminate_zeros()
    return expanded.tocoo()


def _pair_distances(features: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    pieces = (slice(start, start + PAIRS_AT_ONCE) for start in range(0, len(rows), PAIRS_AT_ONCE))
    cosines = [np.vecdot(features[rows[piece]], features[columns[piece]]) for piece in pieces]
    return _squared(-np.concatenate(cosines))
