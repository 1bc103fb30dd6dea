"""AdalReID (Qian et al., 2024): an adapter per site, mixed by Wasserstein distance."""

import functools
import weakref
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, PyTree

from lreid_jax.data import sampling
from lreid_jax.data.images import Images
from lreid_jax.methods.adapters import AdapterMethod, stored_adapter
from lreid_jax.methods.base import LearnedSite, Lesson, Mixture, Route, Task
from lreid_jax.methods.image_stage import IMAGE_STAGE, image_stage
from lreid_jax.methods.prompts import PromptedMethod
from lreid_jax.models import lora
from lreid_jax.models.clip_weights import CLIP
from lreid_jax.models.inception import INCEPTION, inception_features, inception_params
from lreid_jax.selection import wasserstein
from lreid_jax.selection.schedules import temperatures
from lreid_jax.selection.wasserstein import Gaussian
from lreid_jax.training import clip_reid

PROBE_SHARE = 0.15


class AdalReID(AdapterMethod, PromptedMethod):
    networks = (CLIP, INCEPTION)
    fixed_settings = (
        "adalreid.native_input",
        "adalreid.lora.",
        "adalreid.selector.image_size",
        "adalreid.selector.learned",
    )

    def prepare(self) -> None:
        super().prepare()
        _ = self._inception

    def learn(self, task: Task) -> Lesson:
        site, learned, tower = task.site, task.learned, self.clip.image_tower
        statistics, probe = self._describe(task)
        distances = _distances(probe, [*map(_statistics, learned), statistics])
        names = [*(other.name for other in learned), site.name]
        mixture = _mixture(names, distances, self._temperatures(learned))
        earlier = _mixture(names[:-1], distances[:-1], self._temperatures(learned))
        frozen, curves = self.describe_people(task, earlier)

        heads = clip_reid.new_heads(tower, site.classes, task.slots, task.rng("heads"))
        params = {"adapter": self.new_adapter(task), "heads": heads}
        recipe = tower, self.augmentation, self.own.triplet == "directions"
        objective, folded = clip_reid.ImageObjective(*recipe), mixture
        frozen["weights"] = self.scale * np.array(mixture[site.name], np.float32)
        if self.own.selector.learned:
            objective, folded = clip_reid.LearnedTemperatureObjective(*recipe), {}
            params["temperature"] = np.zeros(tower.blocks, np.float32)
            frozen |= {
                "earlier": [stored_adapter(other) for other in learned],
                "distances": distances,
                "temperatures": self._temperatures([]),
                "scale": np.float32(self.scale),
            }
        stage = image_stage(
            self,
            task,
            objective,
            params,
            lambda: frozen | {"tower": self.tower_params(folded, learned)},
        )
        params, _, curves[IMAGE_STAGE] = task.trainer.train(stage)

        arrays = lora.to_arrays(params["adapter"])
        arrays |= {f"statistics.{name}": np.asarray(x) for name, x in statistics._asdict().items()}
        if self.own.selector.learned:
            arrays["temperatures"] = self._temperatures([]) * np.exp(params["temperature"])
            mixture = _mixture(names, distances, arrays["temperatures"])
        return Lesson(arrays, mixture, curves)

    def route(self, images: Images, learned: Sequence[LearnedSite]) -> Route:
        if images not in self._probes:
            sample = sampling.seeded_sample(len(images), self.own.selector.probe_images)
            self._probes[images] = wasserstein.probe_gaussian(
                self._selector_features(images.take(sample))
            )
        distances = _distances(self._probes[images], [_statistics(site) for site in learned])
        names = [site.name for site in learned]
        return Route(
            names[distances.argmin()], _mixture(names, distances, self._temperatures(learned))
        )

    @functools.cached_property
    def _probes(self) -> "weakref.WeakKeyDictionary[Images, Gaussian]":
        """A run routes each test set after every site, and its statistics never change."""
        return weakref.WeakKeyDictionary()

    @functools.cached_property
    def _inception(self) -> PyTree:
        return inception_params(self.weights(INCEPTION))

    def _selector_features(self, images: Images) -> Float[np.ndarray, "images features"]:
        side = self.own.selector.image_size
        return self.features(inception_features, self._inception, images, "selector", (side, side))

    def _describe(self, task: Task) -> tuple[Gaussian, Gaussian]:
        """The site's statistics to store, and a probe of other images of it. All still train."""
        selector, site = self.own.selector, task.site
        rows = task.rng("probe").permutation(site.train)
        cut = max(1, round(PROBE_SHARE * len(rows)))
        stored, probe = (
            rows[cut:][: selector.statistics_images],
            rows[:cut][: selector.probe_images],
        )
        features = self._selector_features(site.images.take([*stored, *probe]))
        return wasserstein.fit_gaussian(features[: len(stored)]), wasserstein.probe_gaussian(
            features[len(stored) :]
        )

    def _temperatures(self, learned: Sequence[LearnedSite]) -> Float[np.ndarray, "blocks"]:
        selector = self.own.selector
        if selector.learned and learned:
            return learned[-1].read("temperatures")["temperatures"]
        return temperatures(
            selector.schedule, selector.span, selector.floor, self.clip.image_tower.blocks
        )


def _statistics(site: LearnedSite) -> Gaussian:
    arrays = site.read("statistics.")
    return Gaussian(arrays["statistics.mean"], arrays["statistics.root"])


def _distances(probe: Gaussian, stored: Sequence[Gaussian]) -> Float[np.ndarray, "sites"]:
    return np.sqrt(np.array([wasserstein.squared_distance(probe, site) for site in stored]))


def _mixture(names: Sequence[str], distances: np.ndarray, temperatures: np.ndarray) -> Mixture:
    if not names:
        return {}
    return dict(
        zip(names, wasserstein.mixture_weights(distances, temperatures).tolist(), strict=True)
    )
