"""The stage that every method has: training on batches of people."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree

from lreid_jax.backbones.protocol import Backbone
from lreid_jax.data import sampling
from lreid_jax.data.loading import TrainingPixels
from lreid_jax.runtime import devices, progress
from lreid_jax.settings.recipe import Recipe
from lreid_jax.training import rates
from lreid_jax.training.augmentation import Augmentation
from lreid_jax.training.loop import Stage
from lreid_jax.training.step import Batch, Objective
from lreid_jax.training.task import Task

IMAGE_STAGE = "images"
# These groups of parameters get so many times `rate`, and all others get `head_rate`.
BACKBONE_GROUPS: Mapping[str, float] = {"adapter": 1, "backbone": 1, "biases": 2}


class Part(NamedTuple):
    """A stretch of the stage's steps, with its own image size, rates and checkpoints."""

    name: str
    size: tuple[int, int]
    start: float = 0.0  # As shares of all steps.
    stop: float = 1.0


def augmentation(recipe: Recipe, backbone: Backbone, pad: int) -> Augmentation:
    return Augmentation(pad=pad, preprocessing=backbone.preprocessing, **vars(recipe.augment))


def image_stage(
    task: Task,
    own: Recipe,
    objective: Objective,
    params: dict[str, PyTree],
    frozen: Callable[[], PyTree],
    running: PyTree = None,
    epochs_before: int = 0,
    part: Part | None = None,
) -> Stage:
    """`epochs_before` is where the stage enters a schedule of drops."""
    settings, data, rng = task.settings, task.data, task.rng("batches")
    part = part or Part(IMAGE_STAGE, (settings.height, settings.width))
    plan = _plan(task, rng, quiet=part.start > 0)
    steps = slice(int(part.start * len(plan.rows)), int(part.stop * len(plan.rows)))
    seeds = rng.integers(2**32, size=plan.rows.shape, dtype=np.uint32)[steps]
    plan = sampling.Plan(plan.rows[steps], plan.epochs[steps])
    if own.schedule != "cosine":
        factors = rates.warm_drops(epochs_before + plan.epochs, own.warmup, own.drop_epochs)
    elif steps.start:  # A second, gentler cosine: it only adjusts what the first has learned.
        factors = rates.warm_cosine(len(plan.rows), own.warmup // 2) / 2
    else:
        factors = rates.warm_cosine(len(plan.rows), own.warmup)
    pixels = TrainingPixels(data.images.take(data.train), part.size, settings.cache_mib)

    def batch_at(step: int) -> Batch:
        rows = plan.rows[step]
        mine = devices.own_rows(len(rows))
        real = np.ones(len(rows), np.float32)
        return Batch(
            len(rows),
            {"pixels": pixels[rows[mine]], "seeds": seeds[step, mine], "real": real[mine]},
            {"labels": data.labels[rows], "seed": ~seeds[step, 0]},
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


def _plan(task: Task, rng: np.random.Generator, quiet: bool) -> sampling.Plan:
    settings, data, times = task.settings, task.data, task.pooled_sites
    people, instances = sampling.fit_batch(data.labels, settings.batch_size, settings.instances)
    if not quiet and (people * instances, instances) != (settings.batch_size, settings.instances):
        progress.say(
            f"{data.name}: batches of {people} people x {instances} images, not "
            f"{settings.batch_size // settings.instances} x {settings.instances}, to fit its "
            f"{data.classes:,} people and {len(data.train):,} images"
        )
    length = sampling.Length(
        settings.epochs, times * settings.min_steps, times * settings.max_steps, settings.max_epochs
    )
    if settings.epoch_steps:
        return sampling.cycled_batches(
            data.labels, people, instances, times * settings.epoch_steps, length, rng
        )
    return sampling.identity_batches(data.labels, people, instances, length, rng)
