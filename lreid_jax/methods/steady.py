"""`steady`: each site keeps the model it was learned with, so nothing is ever forgotten.

A recognised site gets its own adapter alone, and an unknown one the average of all, with
patch tokens added to its embedding, since they carry over better to new cameras.
"""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PyTree

from lreid_jax import settings
from lreid_jax.data import sampling
from lreid_jax.data.images import Images
from lreid_jax.data.site import Site
from lreid_jax.errors import LreidError
from lreid_jax.methods.adapters import AdapterMethod, stored_adapter
from lreid_jax.methods.base import LearnedSite, Lesson, Mixture, Route, Task
from lreid_jax.methods.image_stage import IMAGE_STAGE, Part, image_stage
from lreid_jax.models import lora
from lreid_jax.models.features import FinalAndHalves, MeanPatch, unit
from lreid_jax.selection import recognition
from lreid_jax.selection.recognition import Recogniser, Signature
from lreid_jax.training.checkpoints import Curves
from lreid_jax.training.loop import Stage
from lreid_jax.training.proxies import ProxyObjective

COARSE_STAGE = "coarse"
HELD_OUT_SHARE = 0.25
IMAGES_PER_PROXY = 2
IMAGES_PER_WHITENED_PERSON = 5


class Steady(AdapterMethod):
    fixed_settings = (
        "steady.native_input",
        "steady.halves",
        "steady.lora.",
        "steady.recognition.block",
    )

    # With the sites that it is for. Making one costs more than looking at a few images.
    _recogniser: tuple[list[LearnedSite], Recogniser] | None = None

    def prepare(self) -> None:
        blocks, _ = self.clip.image_tower.blocks, self.clip.image_params
        if self.own.recognition.block >= blocks:
            raise LreidError(
                f"steady.recognition.block must be below the backbone's {blocks} blocks"
            )

    def learn(self, task: Task) -> Lesson:
        site, learned, tower = task.site, task.learned, self.clip.image_tower
        start, parts = self._start(task), self._parts()
        proxies = np.zeros((task.slots, tower.width), np.float32)
        if not task.trainer.saved_steps():  # A checkpoint needs only their shape.
            proxies[: site.classes] = self._proxies(task, start, parts[0].size)
        params, curves = {"adapter": start, "proxies": proxies}, Curves()
        for part in parts:
            params, _, added = task.trainer.train(self._stage(task, params, part))
            curves = {name: curves.get(name, []) + values for name, values in added.items()}
        # Stepping back towards the earlier sites undoes more overfitting than learning.
        keep = self.own.keep if self._carries_on(learned) else 1.0
        adapter = jax.tree.map(
            lambda new, old: keep * new + (1 - keep) * old, params["adapter"], start
        )

        signature, held_out = self._signature(task)
        twins = Recogniser([*map(stored_signature, learned), signature]).twins_of_last(held_out)
        arrays = lora.to_arrays(adapter) | self._whitening(task, adapter)
        arrays |= {f"signature.{name}": value for name, value in signature._asdict().items()}
        names = tuple(learned[index].name for index in twins)
        return Lesson(arrays, self._alone(site.name), {IMAGE_STAGE: curves}, names)

    def route(self, images: Images, learned: Sequence[LearnedSite]) -> Route:
        sample = sampling.seeded_sample(len(images), self.own.recognition.probe_images)
        looks = self.looks(images.take(sample))
        if self._recogniser is None or self._recogniser[0] != learned:
            self._recogniser = list(learned), Recogniser([*map(stored_signature, learned)])
        found = self._recogniser[1].recognise(looks)
        if found is not None:
            return Route(learned[found].name, learned[found].mixture)
        return Route(
            None, {site.name: [1 / len(learned)] * self.clip.image_tower.blocks for site in learned}
        )

    def head(self, mixture: Mixture, learned: Sequence[LearnedSite]) -> PyTree:
        if not mixture:
            return super().head(mixture, learned)
        head = _mean_head("head", mixture, learned)
        if len(mixture) > 1 and self.own.halves:
            head["halves"] = _mean_head("halves", mixture, learned)
            head["halves"]["weight"] = np.float32(self.own.halves)
        return head

    @functools.cached_property
    def _plain(self) -> PyTree:
        return self.tower_params({}, [])

    def _parts(self) -> list[Part]:
        """Small images teach most of what large ones do, for a quarter of the work."""
        coarse, (height, width) = self.own.coarse, self.size
        if not settings.trains_coarsely(self.config):
            return [Part(IMAGE_STAGE, self.size)]
        patch = self.clip.image_tower.patch
        size = max(coarse.height, patch), max(width * coarse.height // height, patch)
        return [
            Part(COARSE_STAGE, size, stop=coarse.share),
            Part(IMAGE_STAGE, self.size, start=coarse.share),
        ]

    def _stage(self, task: Task, params: PyTree, part: Part) -> Stage:
        tower, pad = self.clip.image_tower, self.config.pad * part.size[0] // self.size[0]
        frozen = {
            "classes": np.int32(task.site.classes),
            "weights": np.full(tower.blocks, self.scale, np.float32),
            "tower": self.clip.resized(self._plain, part.size),
        }
        objective = ProxyObjective(tower, dataclasses.replace(self.augmentation, pad=pad))
        return image_stage(self, task, objective, params, lambda: frozen, part=part)

    def _carries_on(self, learned: Sequence[LearnedSite]) -> bool:
        return bool(learned) and self.own.start != "pretrained"

    def _start(self, task: Task) -> lora.Adapter:
        learned = task.learned
        if not self._carries_on(learned):
            return self.new_adapter(task)
        if len(learned) == 1 or self.own.start == "previous":
            return stored_adapter(learned[-1])
        weights = jnp.full((len(learned), self.clip.image_tower.blocks), 1 / len(learned))
        average = lora.combine(lora.stack([*map(stored_adapter, learned)]), weights)
        return lora.refactor(average, self.own.lora.rank)

    def _alone(self, name: str) -> Mixture:
        return {name: [1.0] * self.clip.image_tower.blocks}

    def looks(self, images: Images) -> Float[np.ndarray, "images features"]:
        early = MeanPatch(self.clip.image_tower, self.own.recognition.block)
        return self.features(early, self._plain, images, "recognising")

    def _signature(self, task: Task) -> tuple[Signature, np.ndarray]:
        """The site's look, and the features of people held out of it. They all still train."""
        site, own, rng = task.site, self.own.recognition, task.rng("signature")
        count = max(1, round(HELD_OUT_SHARE * site.classes))
        held = np.isin(site.labels, rng.permutation(site.classes)[:count])
        stored = rng.permutation(site.train[~held])[: own.statistics_images]
        held_out = rng.permutation(site.train[held])[: own.probe_images]
        features = self.looks(site.images.take([*stored, *held_out]))
        fitted, tested = np.split(features, [len(stored)])
        return recognition.fit_signature(fitted, tested), tested

    def _tokens(
        self, site: Site, people: Sequence[np.ndarray], adapter: lora.Adapter, size: tuple[int, int]
    ) -> list[np.ndarray]:
        """Each person's `FinalAndHalves` under `adapter`."""
        images = site.images.take(site.train[np.concatenate(people)])
        params = self.merged([adapter], [[1.0] * self.clip.image_tower.blocks])
        function, label = FinalAndHalves(self.clip.image_tower), f"{site.name}: features"
        tokens = self.features(function, self.clip.resized(params, size), images, label, size)
        return np.split(tokens, np.cumsum([len(rows) for rows in people])[:-1])

    def _proxies(self, task: Task, adapter: lora.Adapter, size: tuple[int, int]) -> np.ndarray:
        """Starting each person's proxy at their own images spares the steps that would find it."""
        site, rng = task.site, task.rng("proxies")
        people = [
            rng.permutation(rows)[:IMAGES_PER_PROXY] for rows in sampling.rows_by_label(site.labels)
        ]
        tokens = [own[:, 0] for own in self._tokens(site, people, adapter, size)]
        everyone = np.concatenate(tokens)
        means = np.stack([own.mean(axis=0) for own in tokens])
        return np.asarray(unit((means - everyone.mean(axis=0)) / (everyone.std(axis=0) + 1e-6)))

    def _whitening(self, task: Task, adapter: lora.Adapter) -> dict[str, np.ndarray]:
        """Damps the directions in which images of one person differ."""
        site, rng = task.site, task.rng("whitening")
        people = [
            rng.permutation(rows)[:IMAGES_PER_WHITENED_PERSON]
            for rows in sampling.rows_by_label(site.labels)
        ]
        people = [people[index] for index in rng.permutation(len(people))]
        images_so_far = np.cumsum([len(rows) for rows in people])
        within_limit = np.searchsorted(images_so_far, self.own.whitening_images) + 1
        tokens = self._tokens(site, people[:within_limit], adapter, self.size)
        arrays = {}
        parts: dict[str, int | slice] = {"head": 0, "halves": slice(1, None)}
        for name, part in parts.items():
            residuals = np.concatenate([own[:, part] - own[:, part].mean(axis=0) for own in tokens])
            residuals = residuals.reshape(-1, residuals.shape[-1])
            values, vectors = np.linalg.eigh(
                recognition.shrunk(residuals.T @ residuals, 1 - self.own.whitening)
            )
            projection = vectors * np.sqrt(values.mean() / values) @ vectors.T
            arrays[f"{name}.centre"] = np.concatenate(tokens)[:, part].mean(axis=0)
            arrays[f"{name}.projection"] = projection.astype(np.float32)
        return arrays


def _mean_head(name: str, mixture: Mixture, learned: Sequence[LearnedSite]) -> PyTree:
    heads = [site.read(f"{name}.") for site in learned if site.name in mixture]
    return {
        part: np.mean([head[f"{name}.{part}"] for head in heads], axis=0)
        for part in ("centre", "projection")
    }


def stored_signature(site: LearnedSite) -> Signature:
    arrays = site.read("signature.")
    return Signature(*(arrays[f"signature.{name}"] for name in Signature._fields))
