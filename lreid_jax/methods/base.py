"""What every method offers, and what it is given."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Array, Float, PyTree
from ml_collections import ConfigDict

from lreid_jax import devices, progress
from lreid_jax.data.images import Images
from lreid_jax.data.loading import inference_batches
from lreid_jax.data.site import Site
from lreid_jax.methods import METHODS
from lreid_jax.models.features import Backbone, Embedding
from lreid_jax.models.pixels import Preprocessing
from lreid_jax.models.weights import Network, Weights
from lreid_jax.training.checkpoints import Curves
from lreid_jax.training.loop import Trainer

CLASS_MULTIPLE = 32
# No setting: the batch size changes rounding, which must reach no mixture and no stored value.
FEATURE_BATCH = 32

# For each site that takes part, its adapter's weight in each block.
Mixture = Mapping[str, Sequence[float]]


class Lesson(NamedTuple):
    """All that is kept of a site."""

    arrays: dict[str, np.ndarray]
    mixture: Mixture  # The one it was trained under.
    curves: dict[str, Curves]  # By stage.
    twins: tuple[str, ...] = ()  # Earlier sites that it cannot be told from.


@dataclasses.dataclass(frozen=True)
class LearnedSite:
    name: str
    mixture: Mixture
    read: Callable[[str], dict[str, np.ndarray]]  # The lesson's arrays whose names start so.


@dataclasses.dataclass(frozen=True)
class Task:
    """One site to learn."""

    site: Site
    learned: Sequence[LearnedSite]
    trainer: Trainer
    seed: int
    # The people of each site of the run. Heads are padded for all, to share one compilation.
    run_people: Sequence[int]
    pooled_sites: int = 1  # Joint training gets the steps of all the sites in its pool.

    @property
    def slots(self) -> int:
        return devices.round_up(max(self.site.classes, *self.run_people), CLASS_MULTIPLE)

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream for each purpose, so that a resumed run can skip what is finished."""
        return np.random.default_rng([self.seed, len(self.learned), *purpose.encode()])


class Route(NamedTuple):
    site: str | None  # None if the images come from no learned site.
    mixture: Mixture


class Encoder(NamedTuple):
    """A merged model. An image's vector is `projection @ (final - centre)` at unit length."""

    tower: Backbone
    params: PyTree  # "tower", "centre" and "projection"; no learned site's has "halves" too.


class Method(abc.ABC):
    """Learns one site at a time. It keeps no state: the model hands it the sites learned so far."""

    networks: ClassVar[tuple[Network, ...]]  # The backbone comes first.
    preprocessing: ClassVar[Preprocessing]
    # Settings that a model cannot change after its first site.
    fixed_settings: ClassVar[tuple[str, ...]] = ()
    # Whether each lesson takes the place of all earlier ones.
    one_network: ClassVar[bool] = False
    # Whether it is given all sites of a run at once, as one.
    joint: ClassVar[bool] = False

    def __init__(self, config: ConfigDict, weights: Callable[[Network], Weights]) -> None:
        self.config, self.weights = config, weights
        self.own = config[METHODS[config.method].sections[0]]
        self.size = config.height, config.width

    @abc.abstractmethod
    def prepare(self) -> None:
        """Loads all that `learn` needs, so that a fault shows before any training."""

    @abc.abstractmethod
    def learn(self, task: Task) -> Lesson: ...

    @abc.abstractmethod
    def route(self, images: Images, learned: Sequence[LearnedSite]) -> Route:
        """One mixture for all of `images`."""

    @abc.abstractmethod
    def encoder(
        self, mixture: Mixture, learned: Sequence[LearnedSite], dtype: str | None = None
    ) -> Encoder:
        """The empty mixture is the pretrained model. `dtype` replaces the config's precision."""

    def embed(self, encoder: Encoder, images: Images) -> Float[np.ndarray, "images dimensions"]:
        """Unit vectors."""
        function, batch_size = Embedding(encoder.tower), self.config.embed_batch_size
        return self.features(function, encoder.params, images, "embedding", batch_size=batch_size)

    def embed_for_scores(
        self, encoder: Encoder, images: Images, learned: Sequence[LearnedSite]
    ) -> Float[np.ndarray, "images dimensions"]:
        """These are never stored, so they may depend on each other."""
        return self.embed(encoder, images)

    def features(
        self,
        function: Callable[[PyTree, Array], Array],
        params: PyTree,
        images: Images,
        label: str,
        size: tuple[int, int] | None = None,
        batch_size: int = FEATURE_BATCH,
    ) -> Float[np.ndarray, "images features"]:
        # Few images get a small batch, in powers of two so that few shapes are compiled.
        batch_size = min(batch_size, 1 << (len(images) - 1).bit_length())
        batches = inference_batches(
            images,
            size or self.size,
            batch_size,
            self.preprocessing.resize,
            devices.own_rows(batch_size),
        )
        shown = progress.bar(batches, label, -(-len(images) // batch_size), "batch")
        return devices.map_rows(function, params, shown, len(images), batch_size)
