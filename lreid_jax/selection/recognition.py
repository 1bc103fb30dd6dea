"""Which learned site a set of images comes from, if any.

Two steps: the nearest site under a covariance that all sites share, then that site's own test,
which was fixed when it was learned.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Features = Float[np.ndarray, "images features"]

SHRINKAGE = 0.1
SINGLE_QUANTILE, SINGLE_MARGIN = 0.99, 1.25
# How far the mean of many images may drift, as a share of one image's typical squared distance.
# Single cameras of held-out people drifted by up to 0.13, other sites by at least 0.31.
DRIFT = 0.2
MAX_CONFUSION = 0.1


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


def _whitened(offsets: Features, covariance: np.ndarray) -> Features:
    from scipy.linalg import cholesky, solve_triangular

    root = cholesky(shrunk(covariance, SHRINKAGE), lower=True)
    return np.asarray(solve_triangular(root, offsets.T, lower=True)).T


def fit_signature(stored: Features, held_out: Features) -> Signature:
    mean = stored.mean(axis=0)
    covariance = (stored - mean).T @ (stored - mean) / max(len(stored) - 1, 1)
    offsets = _whitened(held_out - mean, covariance)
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


def accepts(site: Signature, probe: Features) -> bool:
    """Tests the probe's mean, against a limit that tightens as the probe grows.

    Frames of one person hardly differ and so count as few images: the less a probe spreads,
    the nearer its limit stays to a single image's.
    """
    typical, single, many = site.limits
    offsets = _whitened(probe - site.mean, site.covariance)
    singleness = max(1 - offsets.var(axis=0).sum() / typical, 1 / len(probe))
    return bool(np.sum(offsets.mean(axis=0) ** 2) <= many + (single - many) * singleness)


def nearest_sites(sites: Sequence[Signature], points: Features) -> np.ndarray:
    shared = sum(site.covariance for site in sites) / len(sites)
    whitened = _whitened(np.vstack([points, *(site.mean for site in sites)]), np.asarray(shared))
    points, means = whitened[: len(points)], whitened[len(points) :]
    return np.asarray(np.argmin(np.vecdot(means, means) - 2 * points @ means.T, axis=1))


def recognise(sites: Sequence[Signature], probe: Features) -> int | None:
    (nearest,) = nearest_sites(sites, probe.mean(axis=0, keepdims=True)).tolist()
    return int(nearest) if accepts(sites[nearest], probe) else None


def find_twins(earlier: Sequence[Signature], new: Signature, held_out: Features) -> list[int]:
    """The earlier sites whose images could be taken for the new one's, or the reverse."""
    picked = nearest_sites([*earlier, new], held_out)

    def within_drift(site: Signature, other: Signature) -> bool:
        return bool(
            np.sum(_whitened((other.mean - site.mean)[None], site.covariance) ** 2)
            <= site.limits[2]
        )

    return [
        index
        for index, old in enumerate(earlier)
        if np.mean(picked == index) > MAX_CONFUSION
        or within_drift(old, new)
        or within_drift(new, old)
    ]
