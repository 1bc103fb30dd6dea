"""What every method offers, and what it is given."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float, PyTree
from ml_collections import ConfigDict

from lreid_jax.data.images import Images
from lreid_jax.data.site import Site
from lreid_jax.models.clip import ImageTower
from lreid_jax.models.weights import Network, Weights
from lreid_jax.training.loop import Trainer

# For each site that takes part, its adapter's weight in each block.
Mixture = Mapping[str, Sequence[float]]


class Lesson(NamedTuple):
    """All that is kept of a site."""

    arrays: dict[str, np.ndarray]
    mixture: Mixture  # The one it was trained under.
    losses: dict[str, Float[np.ndarray, "steps"]]  # By stage.
    twins: tuple[str, ...] = ()  # Earlier sites that it cannot be told from.


@dataclasses.dataclass(frozen=True)
class LearnedSite:
    name: str
    mixture: Mixture
    read: Callable[[str], dict[str, np.ndarray]]  # The lesson's arrays whose names start so.


class Route(NamedTuple):
    site: str | None  # None if the images come from no learned site.
    mixture: Mixture


class Encoder(NamedTuple):
    """A merged model. An image's vector is `projection @ (final - centre)` at unit length."""

    tower: ImageTower
    params: PyTree  # "tower", "centre" and "projection".


class Method(abc.ABC):
    """Learns one site at a time. It keeps no state: the model hands it the sites learned so far."""

    networks: ClassVar[tuple[Network, ...]]
    # Settings of its section that a model cannot change after its first site.
    fixed_settings: ClassVar[tuple[str, ...]]

    def __init__(self, config: ConfigDict, weights: Callable[[Network], Weights]) -> None:
        self.config, self.own, self.weights = config, config[config.method], weights

    @abc.abstractmethod
    def prepare(self) -> None:
        """Loads all that `learn` needs, so that a fault shows before any training."""

    @abc.abstractmethod
    def learn(
        self, site: Site, learned: Sequence[LearnedSite], trainer: Trainer, most_people: int
    ) -> Lesson:
        """Heads are padded to `most_people`, so that the sites of a run share one compilation."""

    @abc.abstractmethod
    def route(self, images: Images, learned: Sequence[LearnedSite]) -> Route:
        """One mixture for all of `images`."""

    @abc.abstractmethod
    def encoder(
        self, mixture: Mixture, learned: Sequence[LearnedSite], dtype: str | None = None
    ) -> Encoder:
        """The empty mixture is the pretrained model. `dtype` replaces the config's precision."""

    @abc.abstractmethod
    def embed(self, encoder: Encoder, images: Images) -> Float[np.ndarray, "images dimensions"]:
        """Unit vectors."""
