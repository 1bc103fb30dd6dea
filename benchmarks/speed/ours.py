"""Our side of each case: the functions that users call, and the steps that runs take."""

from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np

import lreid_jax
from lreid_jax.allocator import reuse_freed_memory
from lreid_jax.data.catalog import open_images
from lreid_jax.data.loading import prefetch
from lreid_jax.evaluation import ranking
from lreid_jax.evaluation.reranking import reranked_distances
from lreid_jax.methods.clipreid.prompts import PROMPT_STAGE
from lreid_jax.runtime import devices
from lreid_jax.training.image_stage import IMAGE_STAGE
from lreid_jax.training.loop import Stage
from lreid_jax.training.step import take_step
from speed import cases, rehearsal
from speed.cases import Work

# AdalReID's selector is no part of a step, so it gets the least work that it allows.
ADALREID = {
    "method": "adalreid",
    "adalreid.selector.image_size": 75,
    "adalreid.selector.statistics_images": 8,
    "adalreid.selector.probe_images": 8,
}

reuse_freed_memory()


def embed(scratch: Path) -> Callable[[int], Work]:
    batch_size = cases.embed_batch_size(jax.default_backend() == "gpu")
    model = lreid_jax.Model.open(scratch / "model", {"embed_batch_size": batch_size})
    site = model.sites[0]
    return lambda count: (
        lambda: lreid_jax.embed(model, cases.pictures(scratch, count), site=site).embeddings[0]
    )


def select(scratch: Path) -> Callable[[int], Work]:
    model = lreid_jax.Model.open(scratch / "model")

    def route(count: int) -> None:
        model.route(open_images(cases.pictures(scratch, count)))

    return lambda count: lambda: route(count)


def train_step(scratch: Path) -> Callable[[int], Work]:
    def of_size(size: int) -> Work:
        stages = rehearsal.last_sites_stages(scratch, 3, ADALREID | {"batch_size": size})
        return _steps(stages[IMAGE_STAGE])

    return of_size


def prompt_step(scratch: Path) -> Callable[[int], Work]:
    def of_size(size: int) -> Work:
        settings = ADALREID | {
            "adalreid.prompts.batch_size": size,
            "height": 32,  # Only the images' cached features enter this stage.
            "width": 16,
        }
        return _steps(rehearsal.last_sites_stages(scratch, 1, settings)[PROMPT_STAGE])

    return of_size


def aka_step(scratch: Path) -> Callable[[int], Work]:
    def of_size(size: int) -> Work:
        stages = rehearsal.last_sites_stages(scratch, 2, {"method": "aka", "batch_size": size})
        return _steps(stages[IMAGE_STAGE])

    return of_size


def rank(scratch: Path) -> Callable[[int], Work]:
    return lambda queries: _scores(queries, ranking.cosine_distances)


def rerank(scratch: Path) -> Callable[[int], Work]:
    return lambda queries: _scores(queries, reranked_distances)


def _steps(stage: Stage) -> Work:
    frozen, batch_at = stage.inputs()
    state, frozen = devices.replicate((jax.tree.map(np.array, stage.first_state()), frozen))
    batches, rates = prefetch(batch_at, 0, stage.steps), stage.rates_at(0)

    def step() -> None:
        nonlocal state
        batch = next(batches)
        state, terms, _ = take_step(
            stage.objective, stage.weight_decay, state, frozen, batch, rates, False
        )
        jax.block_until_ready((state, jax.device_get(terms)))

    return step


def _scores(
    queries: int, distances: Callable[[np.ndarray, np.ndarray], Iterator[np.ndarray]]
) -> Work:
    query, gallery = cases.query_and_gallery(queries)
    labels = [ranking.Labels(split.people, split.cameras) for split in (query, gallery)]

    def scores() -> list[float]:
        found = ranking.rank(distances(query.vectors, gallery.vectors), *labels)
        return [found.mean_ap, *map(found.cmc, cases.RANKS)]

    return scores
