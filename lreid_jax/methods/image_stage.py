"""The stage that every method has: training on batches of people."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree
from ml_collections import ConfigDict

from lreid_jax import devices, progress
from lreid_jax.data import sampling
from lreid_jax.data.loading import TrainingPixels
from lreid_jax.methods.base import Method, Task
from lreid_jax.training import rates
from lreid_jax.training.loop import Stage
from lreid_jax.training.step import Batch, Objective

IMAGE_STAGE = "images"
# These groups of parameters get so many times `rate`, and all others get `head_rate`.
BACKBONE_GROUPS: Mapping[str, float] = {"adapter": 1, "backbone": 1, "biases": 2}


class Part(NamedTuple):
    """A stretch of the stage's steps, with its own image size, rates and checkpoints."""

    name: str
    size: tuple[int, int]
    start: float = 0.0  # As shares of all steps.
    stop: float = 1.0


def image_stage(
    method: Method,
    task: Task,
    objective: Objective,
    params: dict[str, PyTree],
    frozen: Callable[[], PyTree],
    running: PyTree = None,
    epochs_before: int = 0,
    part: Part | None = None,
) -> Stage:
    """`epochs_before` is where the stage enters a schedule of drops."""
    config, own, site, rng = method.config, method.own, task.site, task.rng("batches")
    part = part or Part(IMAGE_STAGE, method.size)
    plan = _plan(config, task, rng, quiet=part.start > 0)
    steps = slice(int(part.start * len(plan.rows)), int(part.stop * len(plan.rows)))
    seeds = rng.integers(2**32, size=plan.rows.shape, dtype=np.uint32)[steps]
    plan = sampling.Plan(plan.rows[steps], plan.epochs[steps])
    if own.schedule != "cosine":
        factors = rates.warm_drops(epochs_before + plan.epochs, own.warmup, own.drop_epochs)
    elif steps.start:  # A second, gentler cosine: it only adjusts what the first has learned.
        factors = rates.warm_cosine(len(plan.rows), own.warmup // 2) / 2
    else:
        factors = rates.warm_cosine(len(plan.rows), own.warmup)
    pixels = TrainingPixels(site.images.take(site.train), part.size, config.cache_mib)

    def batch_at(step: int) -> Batch:
        rows = plan.rows[step]
        mine = devices.own_rows(len(rows))
        real = np.ones(len(rows), np.float32)
        return Batch(
            len(rows),
            {"pixels": pixels[rows[mine]], "seeds": seeds[step, mine], "real": real[mine]},
            {"labels": site.labels[rows], "seed": ~seeds[step, 0]},
        )

    def peak(group: str) -> float:
        return own.rate * BACKBONE_GROUPS[group] if group in BACKBONE_GROUPS else own.head_rate

    by_group = {group: factors * peak(group) for group in params}
    return Stage(
        part.name,
        objective,
        params,
        by_group,
        own.weight_decay,
        lambda: (frozen(), batch_at),
        running,
    )


def _plan(config: ConfigDict, task: Task, rng: np.random.Generator, quiet: bool) -> sampling.Plan:
    site, times = task.site, task.pooled_sites
    people, instances = sampling.fit_batch(site.labels, config.batch_size, config.instances)
    if not quiet and (people * instances, instances) != (config.batch_size, config.instances):
        progress.say(
            f"{site.name}: batches of {people} people x {instances} images, not "
            f"{config.batch_size // config.instances} x {config.instances}, to fit its "
            f"{site.classes:,} people and {len(site.train):,} images"
        )
    length = sampling.Length(
        config.epochs, times * config.min_steps, times * config.max_steps, config.max_epochs
    )
    if config.epoch_steps:
        return sampling.cycled_batches(
            site.labels, people, instances, times * config.epoch_steps, length, rng
        )
    return sampling.identity_batches(site.labels, people, instances, length, rng)
