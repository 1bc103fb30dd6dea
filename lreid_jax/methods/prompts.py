"""CLIP-ReID's first stage, which learns a description of each person."""

import functools
from collections.abc import Callable

import numpy as np
from jaxtyping import PyTree

from lreid_jax import devices
from lreid_jax.data import sampling
from lreid_jax.methods.base import CLASS_MULTIPLE, Mixture, Task
from lreid_jax.methods.on_clip import ClipMethod
from lreid_jax.models.clip import PROMPT_SLOTS
from lreid_jax.models.features import Projected
from lreid_jax.models.precision import cast_kernels
from lreid_jax.training import rates
from lreid_jax.training.checkpoints import Curves
from lreid_jax.training.clip_reid import PromptObjective
from lreid_jax.training.loop import Stage
from lreid_jax.training.step import Batch

PROMPT_STAGE = "prompts"


class PromptedMethod(ClipMethod):
    def prepare(self) -> None:
        _ = self.clip.image_params
        if self.own.prompts.epochs:
            _ = self._text_params

    def describe_people(self, task: Task, mixture: Mixture) -> tuple[PyTree, dict[str, Curves]]:
        """What the second stage must know of the people, and the curves of this one.

        The prompts are fitted to the image features under `mixture`.
        """
        people = {"classes": np.int32(task.site.classes)}
        if not self.own.prompts.epochs:
            return people, {}
        trained = task.trainer.train(self._prompt_stage(task, mixture))
        whole = np.split(trained.params["prompts"], task.slots // CLASS_MULTIPLE)
        batches = [batch[devices.own_rows(CLASS_MULTIPLE)] for batch in whole]
        encode = PromptObjective(self.clip.text_tower)
        texts = devices.map_rows(encode, self._text_params, batches, task.slots, CLASS_MULTIPLE)
        return people | {"texts": texts}, {PROMPT_STAGE: trained.curves}

    @functools.cached_property
    def _text_params(self) -> PyTree:
        return cast_kernels(self.clip.text_params, self.clip.dtype)

    def _prompt_stage(self, task: Task, mixture: Mixture) -> Stage:
        own, tower = self.own.prompts, self.clip.text_tower
        site, rng = task.site, task.rng("prompts")
        length = sampling.Length(own.epochs, max_steps=own.max_steps)
        plan = sampling.shuffled_batches(len(site.train), own.batch_size, length, rng)
        prompts = rng.normal(0, 0.02, (site.classes, PROMPT_SLOTS, tower.width)).astype(np.float32)

        def inputs() -> tuple[PyTree, Callable[[int], Batch]]:
            used = np.setdiff1d(plan.rows, [sampling.NO_IMAGE])
            features = self.features(
                Projected(self.clip.image_tower),
                self.tower_params(mixture, task.learned),
                site.images.take(site.train[used]),
                f"{site.name}: features",
            )

            def batch_at(step: int) -> Batch:
                real = plan.rows[step] != sampling.NO_IMAGE
                rows = np.where(real, plan.rows[step], plan.rows[step, 0])
                people, person = np.unique(site.labels[rows], return_inverse=True)
                whole = {
                    "features": features[np.searchsorted(used, rows)],
                    "person": person,
                    "real": real,
                }
                size = min(own.batch_size, task.slots)
                return Batch(size, people[devices.own_rows(size)], whole)

            return self._text_params, batch_at

        return Stage(
            PROMPT_STAGE,
            PromptObjective(tower),
            {"prompts": devices.pad_rows(prompts, task.slots)},
            {"prompts": rates.prompt_rates(plan.epochs, own.rate)},
            self.own.weight_decay,
            inputs,
        )
