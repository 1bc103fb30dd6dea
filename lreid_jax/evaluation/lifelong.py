"""Forgetting and transfer. `history[t][j]` is the score on domain j after learning domain t."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

History = Sequence[Sequence[float]]


def forgetting(history: History) -> float | None:
    """How far the earlier domains are below their best. The first step has no such value."""
    *earlier, last = history
    drops = [max(row[j] for row in earlier[j:]) - last[j] for j in range(len(earlier))]
    return fmean(drops) if drops else None


def backward_transfer(history: History) -> float | None:
    """How much the earlier domains gained since each was learned."""
    *earlier, last = history
    gains = [last[j] - row[j] for j, row in enumerate(earlier)]
    return fmean(gains) if gains else None


def forward_transfer(before_learning: Sequence[float], pretrained: Sequence[float]) -> float | None:
    """How much each domain but the first had gained over the pretrained model before its turn."""
    gains = [score - start for score, start in zip(before_learning, pretrained, strict=True)]
    return fmean(gains) if gains else None


def lifelong_metrics(
    steps: Sequence[Mapping[str, Any]], pretrained: Mapping[str, Any]
) -> dict[str, float | None]:
    """The three in mAP, from a run's steps. They cover the domains scored at their own step."""
    tested: list[str] = []
    history = []
    for step in steps:
        if step["domain"] in step["scores"]:
            tested.append(step["domain"])
        elif step is not steps[-1]:
            continue
        history.append([step["scores"][name]["mAP"] for name in tested])
    ahead = {name: score["mAP"] for step in steps for name, score in step["next"].items()}
    return {
        "forgetting": forgetting(history),
        "backward_transfer": backward_transfer(history),
        "forward_transfer": forward_transfer(
            [*ahead.values()], [pretrained[name]["mAP"] for name in ahead]
        ),
    }
