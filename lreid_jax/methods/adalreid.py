"""AdalReID (Qian et al., 2024): an adapter per site, mixed by Wasserstein distance."""

import functools
import weakref
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float, PyTree

from lreid_jax import devices
from lreid_jax.data import sampling
from lreid_jax.data.images import Images
from lreid_jax.data.site import Site
from lreid_jax.methods.adapters import (
    CLASS_MULTIPLE,
    IMAGE_STAGE,
    AdapterMethod,
    stored_adapter,
)
from lreid_jax.methods.base import LearnedSite, Lesson, Mixture, Route
from lreid_jax.models import lora
from lreid_jax.models.clip import PROMPT_SLOTS
from lreid_jax.models.clip_weights import CLIP
from lreid_jax.models.features import ClassToken
from lreid_jax.models.inception import INCEPTION, inception_features, inception_params
from lreid_jax.models.precision import cast_kernels
from lreid_jax.selection import wasserstein
from lreid_jax.selection.schedules import temperatures
from lreid_jax.selection.wasserstein import Gaussian
from lreid_jax.training import clip_reid, rates
from lreid_jax.training.loop import Stage, Trainer
from lreid_jax.training.step import Batch

PROBE_SHARE = 0.15


class AdalReID(AdapterMethod):
    networks = (CLIP, INCEPTION)
    fixed_settings = ("lora.", "selector.image_size", "selector.learned")

    def prepare(self) -> None:
        _ = self.clip.image_params, self._inception
        if self.own.prompts.epochs:
            _ = self._text_params

    def learn(
        self, site: Site, learned: Sequence[LearnedSite], trainer: Trainer, most_people: int
    ) -> Lesson:
        slots, tower = devices.round_up(most_people, CLASS_MULTIPLE), self.clip.image_tower
        statistics, probe = self._describe(site, learned)
        distances = _distances(probe, [*map(_statistics, learned), statistics])
        names = [*(other.name for other in learned), site.name]
        mixture = _mixture(names, distances, self._temperatures(learned))
        frozen: PyTree = {"classes": np.int32(site.classes)}
        losses = {}

        if self.own.prompts.epochs:
            earlier = _mixture(names[:-1], distances[:-1], self._temperatures(learned))
            trained = trainer.train(self._prompt_stage(site, learned, earlier, slots))
            frozen["texts"] = self._texts(trained.params["prompts"])
            losses["prompts"] = trained.losses

        heads = clip_reid.new_heads(tower, site.classes, slots, self.rng(learned, "heads"))
        params = {"adapter": self.new_adapter(learned), "heads": heads}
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
        stage = self.image_stage(
            site,
            learned,
            objective,
            params,
            lambda: frozen | {"tower": self.tower_params(folded, learned)},
        )
        params, losses[IMAGE_STAGE] = trainer.train(stage)

        arrays = lora.to_arrays(params["adapter"])
        arrays |= {f"statistics.{name}": np.asarray(x) for name, x in statistics._asdict().items()}
        if self.own.selector.learned:
            arrays["temperatures"] = self._temperatures([]) * np.exp(params["temperature"])
            mixture = _mixture(names, distances, arrays["temperatures"])
        return Lesson(arrays, mixture, losses)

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

    @functools.cached_property
    def _text_params(self) -> PyTree:
        return cast_kernels(self.clip.text_params, self.clip.dtype)

    def _selector_features(self, images: Images) -> Float[np.ndarray, "images features"]:
        side = self.own.selector.image_size
        return self.features(inception_features, self._inception, images, "selector", (side, side))

    def _describe(self, site: Site, learned: Sequence[LearnedSite]) -> tuple[Gaussian, Gaussian]:
        """The site's statistics to store, and a probe of other images of it. All still train."""
        selector, rows = self.own.selector, self.rng(learned, "probe").permutation(site.train)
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

    def _prompt_stage(
        self, site: Site, learned: Sequence[LearnedSite], mixture: Mixture, slots: int
    ) -> Stage:
        own, rng, tower = self.own.prompts, self.rng(learned, "prompts"), self.clip.text_tower
        length = sampling.Length(own.epochs, max_steps=own.max_steps)
        plan = sampling.shuffled_batches(len(site.train), own.batch_size, length, rng)
        prompts = rng.normal(0, 0.02, (site.classes, PROMPT_SLOTS, tower.width)).astype(np.float32)

        def inputs() -> tuple[PyTree, Callable[[int], Batch]]:
            used = np.setdiff1d(plan.rows, [sampling.NO_IMAGE])
            function, params = (
                ClassToken(self.clip.image_tower, "projected"),
                self.tower_params(mixture, learned),
            )
            images = site.images.take(site.train[used])
            features = self.features(function, params, images, f"{site.name}: features")

            def batch_at(step: int) -> Batch:
                real = plan.rows[step] != sampling.NO_IMAGE
                rows = np.where(real, plan.rows[step], plan.rows[step, 0])
                people, person = np.unique(site.labels[rows], return_inverse=True)
                whole = {
                    "features": features[np.searchsorted(used, rows)],
                    "person": person,
                    "real": real,
                }
                return Batch(devices.pad_rows(people, min(own.batch_size, slots)), whole)

            return self._text_params, batch_at

        return Stage(
            "prompts",
            clip_reid.PromptObjective(tower),
            {"prompts": devices.pad_rows(prompts, slots)},
            {"prompts": rates.prompt_rates(plan.epochs, own.rate)},
            self.own.weight_decay,
            inputs,
        )

    def _texts(self, prompts: np.ndarray) -> Float[np.ndarray, "slots projection"]:
        encode, batches = (
            clip_reid.PromptObjective(self.clip.text_tower),
            np.split(prompts, len(prompts) // CLASS_MULTIPLE),
        )
        return devices.map_rows(encode, self._text_params, batches, len(prompts), CLASS_MULTIPLE)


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
