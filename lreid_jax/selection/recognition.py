"""Which learned site a set of images comes from, if any.

Two steps: the nearest site under a covariance that all sites share, then that site's own test,
which was fixed when it was learned.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import linalg

Features = Float[np.ndarray, "_images features"]

SHRINKAGE = 0.1
SINGLE_QUANTILE, SINGLE_MARGIN = 0.99, 1.25
# How far the mean of many images may drift, as a share of one image's typical squared distance.
# It lies between the drift of single cameras of held-out people and that of other sites.
DRIFT = 0.2
MAX_CONFUSION = 0.1
# Fewer images, or a smaller share of a call, may look like another site by chance.
SURE_IMAGES, SURE_SHARE = 8, 0.1


class Signature(NamedTuple):
    """A site's look. The limits are squared Mahalanobis distances, set on held-out people."""

    mean: Float[np.ndarray, "features"]
    covariance: Float[np.ndarray, "features features"]
    limits: Float[np.ndarray, "3"]  # Typical of one image; most for one; most for the mean of many.


def shrunk(covariance: np.ndarray, share: float) -> Float[np.ndarray, "features features"]:
    """Moves `share` of the variance evenly onto all directions, so that an inverse exists."""
    size = len(covariance)
    even = max(float(np.trace(covariance)) / size, 1e-12) * np.eye(size)
    return (1 - share) * covariance.astype(np.float64) + share * even


def _whitening(covariance: np.ndarray) -> Float[np.ndarray, "features features"]:
    """After this matrix, Euclidean distances are Mahalanobis distances."""
    root = linalg.cholesky(shrunk(covariance, SHRINKAGE))
    return np.asarray(linalg.solve_triangular(root, np.eye(len(root))))


def fit_signature(stored: Features, held_out: Features) -> Signature:
    mean = stored.mean(axis=0)
    covariance = (stored - mean).T @ (stored - mean) / max(len(stored) - 1, 1)
    offsets = (held_out - mean) @ _whitening(covariance)
    distances = np.vecdot(offsets, offsets)
    typical = max(np.median(distances), 1e-12)
    # A small site's mean is itself uncertain, which shows as a shift of the held-out people.
    shift = max(np.sum(offsets.mean(axis=0) ** 2) - distances.mean() / len(offsets), 0)
    limits = (
        typical,
        SINGLE_MARGIN * np.quantile(distances, SINGLE_QUANTILE),
        DRIFT * typical + shift,
    )
    return Signature(mean, covariance, np.array(limits, np.float32))


class Recogniser:
    def __init__(self, sites: Sequence[Signature]) -> None:
        self._sites = sites
        self._shared = _whitening(np.asarray(sum(site.covariance for site in sites)) / len(sites))
        self._means = np.stack([site.mean for site in sites]) @ self._shared
        self._own = functools.cache(lambda index: _whitening(sites[index].covariance))

    def recognise(self, probe: Features) -> int | None:
        index = int(self.nearest(probe.mean(axis=0, keepdims=True))[0])
        return index if self.accepts(index, probe) else None

    def surely_present(self, probe: Features) -> list[int]:
        """The sites that many of the images are nearest to, and that accept those beyond doubt."""
        picked = self.nearest(probe)
        counts = np.bincount(picked)
        many = np.flatnonzero(counts >= max(SURE_IMAGES, SURE_SHARE * len(probe))).tolist()
        return [index for index in many if self.accepts(index, probe[picked == index], True)]

    def nearest(self, points: Features) -> Int[np.ndarray, "images"]:
        distances = np.vecdot(self._means, self._means) - 2 * points @ self._shared @ self._means.T
        return np.asarray(distances.argmin(axis=1))

    def accepts(self, index: int, probe: Features, strictly: bool = False) -> bool:
        """Tests the probe's mean, against a limit that tightens as the probe grows.

        Frames of one person hardly differ and so count as few images: the less a probe spreads,
        the nearer its limit stays to a single image's. `strictly` makes no such allowance.
        """
        typical, single, many = self._sites[index].limits
        offsets = self._offsets(index, probe)
        alike = 0 if strictly else 1 - offsets.var(axis=0).sum() / typical
        singleness = max(alike, 1 / len(probe))
        return bool(np.sum(offsets.mean(axis=0) ** 2) <= many + (single - many) * singleness)

    def twins_of_last(self, held_out: Features) -> list[int]:
        """The earlier sites whose images could be taken for the last one's, or the reverse."""
        picked, last = self.nearest(held_out), len(self._sites) - 1

        def within_drift(index: int, other: int) -> bool:
            distance = np.sum(self._offsets(index, self._sites[other].mean) ** 2)
            return bool(distance <= self._sites[index].limits[2])

        return [
            old
            for old in range(last)
            if np.mean(picked == old) > MAX_CONFUSION
            or within_drift(old, last)
            or within_drift(last, old)
        ]

    def _offsets(self, index: int, points: np.ndarray) -> np.ndarray:
        return np.asarray((points - self._sites[index].mean) @ self._own(index))
