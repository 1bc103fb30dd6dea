"""The "no match" threshold for a false-accept rate per query.

A stranger is falsely accepted if their best score in the gallery reaches the threshold. That
best score rises as the gallery grows, so a calibration is a threshold for every size.
"""

import math
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from lreid_jax.data.dataset import Dataset, Rows
from lreid_jax.data.sampling import rows_by_label
from lreid_jax.runtime.errors import LreidError

MAX_IMAGES = 4096
MAX_PER_PERSON = 64
MIN_PEOPLE = 10
SIZES = np.unique(np.round(2 ** np.arange(0, 32.5, 0.5)).astype(np.int64))
DRAWS = 8
TAIL_SHARE = 0.1  # Of the scores, to which the tail is fitted.
TRUSTED_COUNT = 20  # With fewer scores above it, a quantile is mostly chance.


def choose_images(data: Dataset) -> Rows:
    """Whole people, because a gallery holds several images of each. Distractors are nobody."""
    asked = np.concatenate([split.query for split in data.splits])
    rows = data.test[np.isin(data.people[data.test], data.people[asked])]
    people = [rows[own[:MAX_PER_PERSON]] for own in rows_by_label(data.people[rows])]
    if len(people) < MIN_PEOPLE:
        raise LreidError(
            f"calibration needs at least {MIN_PEOPLE} test people and {data.name} has "
            f"{len(people)}; "
            "give a larger site, or a list whose split column marks more people as query "
            "and gallery"
        )
    shuffled = [people[index] for index in np.random.default_rng(0).permutation(len(people))]
    return np.sort(np.concatenate(shuffled)[:MAX_IMAGES])


def threshold_for(strangers: Float[np.ndarray, "*scores"], rate: float) -> float:
    """The lowest threshold that at most `rate` of these scores reach."""
    descending = np.sort(np.float64(strangers), axis=None)[::-1]
    return math.nextafter(descending[int(rate * len(descending) + 1e-9)], math.inf)


def _threshold(best: Float[np.ndarray, "draws queries"], rate: float) -> float:
    """Past what the queries can show, the tail is taken as exponential, which errs high."""
    trusted = min(TAIL_SHARE, TRUSTED_COUNT / best.shape[1])
    if rate >= trusted:
        return threshold_for(best, rate)
    # Fisher's transform, so that no threshold passes a cosine of 1.
    scores = np.arctanh(np.clip(np.float64(best), -1 + 1e-7, 1 - 1e-7))
    start = np.quantile(scores, 1 - TAIL_SHARE)
    scale = np.mean(scores[scores >= start] - start)
    return float(np.tanh(threshold_for(scores, trusted) + scale * math.log(trusted / rate)))


def calibrate(
    vectors: Float[np.ndarray, "images d"], people: Int[np.ndarray, "images"], rate: float
) -> dict[str, Any]:
    """Each image plays a stranger to a gallery of the other people's images."""
    scores = np.where(people[:, None] == people, -1, vectors @ vectors.T)
    others = int(np.mean(len(people) - np.bincount(people)[people]))
    rng = np.random.default_rng(0)
    orders = [rng.permutation(len(people)) for _ in range(DRAWS)]
    whole = scores.max(axis=1)[None]
    thresholds = []
    for size in SIZES.tolist():
        if size < others:
            columns = math.ceil(size * len(people) / others)
            best = np.stack([scores[order[:columns]].max(axis=0) for order in orders])
            thresholds.append(_threshold(best, rate))
        else:  # As if it were many galleries like this one, each with its own chance to err.
            thresholds.append(_threshold(whole, -math.expm1(math.log1p(-rate) * others / size)))
    return {
        "false_accept": rate,
        "people": len(np.unique(people)),
        "images": len(people),
        "sizes": SIZES.tolist(),
        "thresholds": np.maximum.accumulate(thresholds).tolist(),
    }


def threshold_at(calibration: dict[str, Any], size: int) -> float:
    return float(
        np.interp(np.log(max(size, 1)), np.log(calibration["sizes"]), calibration["thresholds"])
    )


def accepted(matches: list[tuple[str, float]], threshold: float) -> list[tuple[str | None, float]]:
    """The matches at or above the threshold, or else "no match" with the best score."""
    return [(name, score) for name, score in matches if score >= threshold] or [
        (None, matches[0][1])
    ]
