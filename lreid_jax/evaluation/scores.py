"""A site's scores from the embeddings of its test images, in percent."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from lreid_jax.data.dataset import Dataset, Rows
from lreid_jax.data.sampling import rows_by_label
from lreid_jax.evaluation.ranking import Labels, cosine_distances, rank

RANKS = (1, 5, 10)
METRICS = ("mAP", *(f"rank{n}" for n in RANKS), "mINP")
MIN_IMAGES_TO_CENTRE = 16
AP_RULE = "mean precision at each true match"

Scores = dict[str, Any]


def labels_of(data: Dataset, rows: Rows, camera_rule: bool) -> Labels:
    cameras = data.camera_codes if camera_rule else None
    return Labels(data.people[rows], None if cameras is None else cameras[rows])


def score_dataset(
    data: Dataset,
    embeddings: Float[np.ndarray, "test d"],
    camera_rule: bool = True,
    rerank: bool = False,
) -> Scores:
    """`embeddings` are those of `data.test`. Query counts are sums over the splits."""
    distances = cosine_distances
    if rerank:
        from lreid_jax.evaluation.reranking import reranked_distances

        distances = reranked_distances  # type: ignore[assignment]

    def vectors(rows: Rows) -> np.ndarray:
        positions = np.searchsorted(data.test, rows)
        # A benchmark's gallery is one run of files, and too large to copy lightly.
        if len(rows) and positions[-1] - positions[0] == len(rows) - 1:
            return embeddings[positions[0] : positions[-1] + 1]
        return embeddings[positions]

    rankings = [
        rank(
            distances(vectors(split.query), vectors(split.gallery)),
            *(labels_of(data, rows, camera_rule) for rows in split),
        )
        for split in data.splits
    ]
    values = [(r.mean_ap, *map(r.cmc, RANKS), r.mean_inp) for r in rankings]
    return dict(zip(METRICS, (100 * np.mean(values, axis=0)).tolist(), strict=True)) | {
        "queries": sum(len(split.query) for split in data.splits),
        "skipped": sum(ranking.skipped for ranking in rankings),
        "splits": len(data.splits),
        "protocol": data.protocol,
        "camera_rule": camera_rule and data.cameras is not None,
        "ap_rule": AP_RULE,
        "reranked": rerank,
    }


def centre_cameras(data: Dataset, embeddings: Float[np.ndarray, "test d"]) -> None:
    """Subtracts in place what all of a camera's images share. Few images share too much."""
    assert data.camera_codes is not None
    everyone = embeddings.mean(axis=0)
    for rows in rows_by_label(data.camera_codes[data.test]):
        enough = len(rows) >= MIN_IMAGES_TO_CENTRE
        embeddings[rows] -= embeddings[rows].mean(axis=0) if enough else everyone


def mean_scores(scores: Sequence[Scores]) -> Scores | None:
    if not scores:
        return None
    return {metric: float(np.mean([score[metric] for score in scores])) for metric in METRICS}
