"""The methods' own models and training stages at full size, without training or a download."""

import contextlib
import dataclasses
import functools
import io
import tempfile
from pathlib import Path

import safetensors.numpy

from lreid_jax.backbones.pretrained import NETWORKS
from lreid_jax.backbones.resnet_weights import draw_resnet
from lreid_jax.backbones.vit_weights import draw_clip
from lreid_jax.data.catalog import open_images
from lreid_jax.data.checks import Report
from lreid_jax.data.dataset import TRAIN, Dataset, Entry, dataset_of
from lreid_jax.model import changes
from lreid_jax.model.model import Model
from lreid_jax.settings.checked import Settings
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


def site_with(scratch: Path, people: int) -> Dataset:
    images = open_images(cases.pictures(scratch, SITE_PICTURES))
    names = enumerate(images.names[: people * cases.INSTANCES])
    entries = (Entry(name, str(row // cases.INSTANCES), None, TRAIN) for row, name in names)
    return dataset_of("site", images, entries, "training only")


def _rehearsed(model: Model, data: Dataset, sites: int) -> Rehearsal:
    """Learns `data` so many times, with heads as large as Market's, and gives the last trainer."""
    for name in map(str, range(sites)):
        trainer, report = (
            Rehearsal(name, model.folder / "none", 0),
            Report(data, {}, "", [], [], []),
        )
        with contextlib.redirect_stderr(io.StringIO()):  # It would warn that the sites are twins.
            changes.learn(model, name, [report], trainer, [cases.CLASSES] * sites)
    return trainer


def write_model(scratch: Path) -> Model:
    """A `steady` model of five sites under the config `default`."""
    (scratch / "clip").mkdir()
    safetensors.numpy.save_file(FULL_SIZE["backbone"](), scratch / "clip" / "model.safetensors")
    model = Model(scratch / "model", Settings.of({"backbone": scratch / "clip", "batch_size": 8}))
    _rehearsed(model, site_with(scratch, 2), cases.SITES)
    return model


def last_sites_stages(scratch: Path, sites: int, settings: dict[str, object]) -> dict[str, Stage]:
    """What a method would train after `sites - 1` others."""
    for setting, draw in FULL_SIZE.items():
        NETWORKS[setting] = dataclasses.replace(NETWORKS[setting], draw=draw)
    chosen = Settings.of(dict.fromkeys(NETWORKS, "random") | settings)
    model = Model(Path(tempfile.mkdtemp(dir=scratch)), chosen)
    return _rehearsed(model, site_with(scratch, SITE_PICTURES // cases.INSTANCES), sites).stages
