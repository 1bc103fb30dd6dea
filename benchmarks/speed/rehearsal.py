"""The methods' own models and training stages at full size, without training or a download."""

import contextlib
import dataclasses
import functools
import io
from pathlib import Path

import numpy as np
import safetensors.numpy

import lreid_jax
from lreid_jax.data.catalog import open_images
from lreid_jax.data.checks import Report
from lreid_jax.data.site import TRAIN, Entry, Site, site_of
from lreid_jax.deploy.model import Model
from lreid_jax.methods import method_class
from lreid_jax.methods.base import LearnedSite, Task
from lreid_jax.models.clip_weights import CLIP, draw_clip
from lreid_jax.models.resnet_weights import draw_resnet
from lreid_jax.models.weights import RANDOM, Network, Weights, load_weights
from lreid_jax.training.loop import Stage, Trained, Trainer
from lreid_jax.training.step import TOTAL
from speed import cases

SITE_PICTURES = 1024
FULL_SIZE = {
    "backbone": functools.partial(draw_clip, 768, 512, 12, patch=16, grid=14, projection=512),
    "resnet": functools.partial(draw_resnet, 64, (3, 4, 6, 3)),
}


@dataclasses.dataclass(frozen=True)
class Rehearsal(Trainer):
    """Keeps the stages that a method asks for, and takes none of their steps."""

    stages: dict[str, Stage] = dataclasses.field(default_factory=dict)

    def train(self, stage: Stage) -> Trained:
        self.stages[stage.name] = stage
        return Trained(stage.params, stage.running, {TOTAL: [0.0]})


def site_with(scratch: Path, people: int) -> Site:
    images = open_images(cases.pictures(scratch, SITE_PICTURES))
    names = enumerate(images.names[: people * cases.INSTANCES])
    entries = (Entry(name, str(row // cases.INSTANCES), None, TRAIN) for row, name in names)
    return site_of("site", images, entries, "training only")


def write_model(scratch: Path) -> Model:
    """A `steady` model of five sites under the config `default`."""
    (scratch / "clip").mkdir()
    safetensors.numpy.save_file(FULL_SIZE["backbone"](), scratch / "clip" / CLIP.file_names[0])
    config = lreid_jax.load_config("default", {"backbone": scratch / "clip", "batch_size": 8})
    model, report = (
        Model(scratch / "model", config),
        Report(site_with(scratch, 2), {}, "", [], [], []),
    )
    for name in map(str, range(cases.SITES)):
        with contextlib.redirect_stderr(io.StringIO()):  # It would warn that the sites are twins.
            model.learn(name, [report], Rehearsal(name, scratch / "none", 0))
    return model


@functools.cache
def _weights(network: Network) -> Weights:
    draw = FULL_SIZE.get(network.setting, network.draw)
    return load_weights(dataclasses.replace(network, draw=draw), RANDOM)


def last_sites_stages(scratch: Path, sites: int, settings: dict[str, object]) -> dict[str, Stage]:
    """What a method would train after `sites - 1` others, with heads as large as Market's."""
    config = lreid_jax.load_config("default", settings)
    method = method_class(config.method)(config, _weights)
    learned: list[LearnedSite] = []
    for name in map(str, range(sites)):
        site = site_with(scratch, SITE_PICTURES // cases.INSTANCES).replace(name=name)
        trainer = Rehearsal(name, scratch / "none", 0)
        lesson = method.learn(Task(site, learned, trainer, 0, [cases.CLASSES] * sites))
        learned = [
            *learned,
            LearnedSite(name, lesson.mixture, functools.partial(_part, lesson.arrays)),
        ]
    return trainer.stages


def _part(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {name: array for name, array in arrays.items() if name.startswith(prefix)}
