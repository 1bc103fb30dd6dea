"""CLIP-ReID's first stage, which learns a description of each person."""

from collections.abc import Callable

import numpy as np
from jaxtyping import PyTree

from lreid_jax.backbones.clip_text import PROMPT_SLOTS, TextTower, read_text_tower
from lreid_jax.backbones.pretrained import Pretrained
from lreid_jax.data import sampling
from lreid_jax.inference.encoder import features_of
from lreid_jax.inference.readouts import Part
from lreid_jax.methods.clipreid.objectives import PromptObjective
from lreid_jax.runtime import devices
from lreid_jax.runtime.precision import cast_kernels
from lreid_jax.settings.recipe import Prompts
from lreid_jax.training import rates
from lreid_jax.training.checkpoints import Curves
from lreid_jax.training.loop import Stage
from lreid_jax.training.step import Batch
from lreid_jax.training.task import CLASS_MULTIPLE, Task

PROMPT_STAGE = "prompts"


def prepare(own: Prompts, pretrained: Pretrained) -> None:
    if "project" not in pretrained.params:
        raise pretrained.unfit("a CLIP")
    if own.epochs:
        _text_tower(pretrained)


def _text_tower(pretrained: Pretrained) -> tuple[TextTower, PyTree]:
    def read() -> tuple[TextTower, PyTree]:
        tower, params = read_text_tower(pretrained.weights("backbone"), pretrained.dtype)
        return tower, cast_kernels(params, tower.dtype)

    return pretrained.once("text tower", read)


def describe_people(
    own: Prompts,
    weight_decay: float,
    pretrained: Pretrained,
    task: Task,
    image_params: Callable[[], PyTree],
) -> tuple[PyTree, dict[str, Curves]]:
    """What the second stage must know of the people, and the curves of this one."""
    data, rng = task.data, task.rng("prompts")
    known = {"classes": np.int32(data.classes)}
    if not own.epochs:
        return known, {}
    tower, text_params = _text_tower(pretrained)
    length = sampling.Length(own.epochs, max_steps=own.max_steps)
    plan = sampling.shuffled_batches(len(data.train), own.batch_size, length, rng)
    prompts = rng.normal(0, 0.02, (data.classes, PROMPT_SLOTS, tower.width)).astype(np.float32)

    def inputs() -> tuple[PyTree, Callable[[int], Batch]]:
        used = np.setdiff1d(plan.rows, [sampling.NO_IMAGE])
        features = features_of(
            data.images.take(data.train[used]),
            Part(pretrained.backbone, "projected"),
            image_params(),
            pretrained.size,
            f"{data.name}: features",
        )

        def batch_at(step: int) -> Batch:
            real = plan.rows[step] != sampling.NO_IMAGE
            rows = np.where(real, plan.rows[step], plan.rows[step, 0])
            people, person = np.unique(data.labels[rows], return_inverse=True)
            whole = {
                "features": features[np.searchsorted(used, rows)],
                "person": person,
                "real": real,
            }
            size = min(own.batch_size, task.slots)
            return Batch(size, people[devices.own_rows(size)], whole)

        return text_params, batch_at

    objective = PromptObjective(tower)
    start = {"prompts": devices.pad_rows(prompts, task.slots)}
    by_step = {"prompts": rates.prompt_rates(plan.epochs, own.rate)}
    trained = task.trainer.train(
        Stage(PROMPT_STAGE, objective, start, by_step, weight_decay, inputs)
    )
    whole = np.split(trained.params["prompts"], task.slots // CLASS_MULTIPLE)
    batches = [batch[devices.own_rows(CLASS_MULTIPLE)] for batch in whole]
    texts = devices.map_rows(objective, text_params, batches, task.slots, CLASS_MULTIPLE)
    return known | {"texts": texts}, {PROMPT_STAGE: trained.curves}
