"""Groups of settings that several methods are made of."""

import dataclasses
import sys
from typing import Annotated

from lreid_jax.settings.general import MODEL, Epochs, Steps
from lreid_jax.settings.schema import Condition, Rule

DROPS = Condition(lambda own: own["schedule"] == "drops", "unless the schedule is drops")
LAYERS = ("q", "k", "v", "output", "mlp")

Share = Annotated[float, Rule(high=1)]
Amount = Annotated[float, Rule(high=sys.float_info.max)]
Positive = Annotated[float, Rule(low=1e-9)]
Count = Annotated[int, Rule(low=1)]
Schedule = Annotated[str, Rule(choices=("cosine", "drops"))]
DropEpochs = Annotated[tuple[int, ...], Rule(may_be_empty=True, only_if=DROPS)]
# Whether patches are as far apart, and pixels as scaled, as in CLIP's pretraining.
NativeInput = Annotated[bool, Rule(MODEL)]
# Batch-hard mining on "raw" features, as published, collapses them at the practical rates.
Triplet = Annotated[str, Rule(choices=("raw", "directions"))]


@dataclasses.dataclass(frozen=True)
class Augment:
    flip: Share = 0.5
    erase: Share = 0.5
    colour: Share = 0.0


@dataclasses.dataclass(frozen=True)
class LoraShape:
    rank: Annotated[int, Rule(MODEL, low=1, high=4096)]
    alpha: Annotated[float, Rule(MODEL, low=1e-9)]
    targets: Annotated[tuple[str, ...], Rule(MODEL, choices=LAYERS)]

    @property
    def scale(self) -> float:
        return self.alpha / self.rank


@dataclasses.dataclass(frozen=True)
class Prompts:
    epochs: Epochs = 120  # 0 skips the stage.
    max_steps: Steps = 300
    batch_size: Annotated[int, Rule(low=1, high=65536)] = 64
    rate: Amount = 3.5e-3


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How the stage on images trains."""

    augment: Augment = Augment()
    rate: Amount = 5e-4  # Of the adapter or the backbone.
    head_rate: Amount = 2e-3  # Of all else.
    weight_decay: Amount = 1e-4
    schedule: Schedule = "cosine"  # Or tenfold "drops" at each of `drop_epochs`.
    warmup: Steps = 40  # In steps for "cosine", and in epochs for "drops".
    drop_epochs: DropEpochs = (30, 50)
