"""What a method is given to learn from, and what it gives back."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lreid_jax.data.dataset import Dataset
from lreid_jax.runtime import devices
from lreid_jax.settings.general import General
from lreid_jax.store.model_folder import Mixture
from lreid_jax.training.checkpoints import Curves
from lreid_jax.training.loop import Trainer

CLASS_MULTIPLE = 32
NEW = "new"  # In a lesson's mixture, the revision that it becomes.


@dataclasses.dataclass(frozen=True)
class Task:
    data: Dataset
    settings: General
    trainer: Trainer
    number: int  # Of the revisions before this one.
    # The people of each site of the run. Heads are padded for all, to share one compilation.
    run_people: Sequence[int]
    pooled_sites: int = 1  # Joint training gets the steps of all the sites in its pool.

    @property
    def slots(self) -> int:
        return devices.round_up(max(self.data.classes, *self.run_people), CLASS_MULTIPLE)

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream for each purpose, so that a resumed run can skip what is finished."""
        return np.random.default_rng([self.settings.seed, self.number, *purpose.encode()])


class Lesson(NamedTuple):
    """All that is kept of a site."""

    arrays: dict[str, np.ndarray]
    mixture: Mixture  # The one it was trained under.
    curves: dict[str, Curves]  # By stage.
    twins: tuple[str, ...] = ()  # Earlier sites that it cannot be told from.
