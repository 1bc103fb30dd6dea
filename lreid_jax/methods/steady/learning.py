"""How `steady` learns a site: its adapter, its whitening and its look."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from lreid_jax.backbones import lora
from lreid_jax.backbones.pretrained import Pretrained
from lreid_jax.data import sampling
from lreid_jax.inference.encoder import features_of, merged_tower
from lreid_jax.inference.readouts import PooledAndHalves, unit
from lreid_jax.methods.adapters import ThroughAdapter, each, stored_adapter
from lreid_jax.methods.steady import Steady
from lreid_jax.methods.steady.inference import looks, plain_tower, stored_signature
from lreid_jax.methods.steady.objective import ProxyObjective
from lreid_jax.selection import recognition
from lreid_jax.selection.recognition import Recogniser, Signature
from lreid_jax.store.model_folder import Revision
from lreid_jax.training.checkpoints import Curves
from lreid_jax.training.image_stage import IMAGE_STAGE, Part, augmentation, image_stage
from lreid_jax.training.loop import Stage
from lreid_jax.training.task import NEW, Lesson, Task

COARSE_STAGE = "coarse"
HELD_OUT_SHARE = 0.25
IMAGES_PER_PROXY = 2
IMAGES_PER_WHITENED_PERSON = 5


@dataclasses.dataclass(frozen=True)
class Learning:
    method: Steady
    pretrained: Pretrained
    task: Task
    earlier: Sequence[Revision]

    def lesson(self) -> Lesson:
        task, backbone = self.task, self.pretrained.transformer
        carries_on = bool(self.earlier) and self.method.start != "pretrained"
        start, parts = self._carried_on() if carries_on else self._new_adapter(), self._parts()
        proxies = np.zeros((task.slots, backbone.width), np.float32)
        if not task.trainer.saved_steps():  # A checkpoint needs only their shape.
            proxies[: task.data.classes] = self._proxies(start, parts[0].size)
        params, curves = {"adapter": start, "proxies": proxies}, Curves()
        for part in parts:
            params, _, added = task.trainer.train(self._stage(params, part))
            curves = {name: curves.get(name, []) + values for name, values in added.items()}
        # Stepping back towards the earlier sites undoes more overfitting than learning.
        keep = self.method.keep if carries_on else 1.0
        adapter = jax.tree.map(
            lambda new, old: keep * new + (1 - keep) * old, params["adapter"], start
        )

        signature, held_out = self._signature()
        twins = Recogniser([*each(stored_signature, self.earlier), signature]).twins_of_last(
            held_out
        )
        arrays = lora.to_arrays(adapter) | self._whitening(adapter)
        arrays |= {f"signature.{name}": value for name, value in signature._asdict().items()}
        names = tuple(
            self.earlier[index].site
            for index in twins
            if self.earlier[index].site != task.data.name
        )
        return Lesson(arrays, {NEW: [1.0] * backbone.blocks}, {IMAGE_STAGE: curves}, names)

    def _parts(self) -> list[Part]:
        coarse, (height, width) = self.method.coarse, self.pretrained.size
        if not coarse.share or coarse.height >= height:
            return [Part(IMAGE_STAGE, (height, width))]
        patch = self.pretrained.transformer.patch
        size = max(coarse.height, patch), max(width * coarse.height // height, patch)
        return [
            Part(COARSE_STAGE, size, stop=coarse.share),
            Part(IMAGE_STAGE, (height, width), start=coarse.share),
        ]

    def _stage(self, params: PyTree, part: Part) -> Stage:
        backbone, size = self.pretrained.transformer, self.pretrained.size
        frozen = {
            "classes": np.int32(self.task.data.classes),
            "weights": np.full(backbone.blocks, self.method.lora.scale, np.float32),
            "tower": backbone.resized(plain_tower(self.pretrained), size, part.size),
        }
        pad = self.task.settings.pad * part.size[0] // size[0]
        augment = augmentation(self.method, backbone, pad)
        objective = ProxyObjective(ThroughAdapter(backbone), augment)
        return image_stage(self.task, self.method, objective, params, lambda: frozen, part=part)

    def _new_adapter(self) -> lora.Adapter:
        shape, rng = self.method.lora, self.task.rng("adapter")
        return lora.new_adapter(self.pretrained.params, shape.targets, shape.rank, rng)

    def _carried_on(self) -> lora.Adapter:
        count = len(self.earlier)
        if count == 1 or self.method.start == "previous":
            return stored_adapter(self.earlier[-1])
        weights = jnp.full((count, self.pretrained.transformer.blocks), 1 / count)
        average = lora.combine(lora.stack(each(stored_adapter, self.earlier)), weights)
        return lora.refactor(average, self.method.lora.rank)

    def _signature(self) -> tuple[Signature, np.ndarray]:
        """The site's look, and the features of people held out of it. They all still train."""
        data, own, rng = self.task.data, self.method.recognition, self.task.rng("signature")
        count = max(1, round(HELD_OUT_SHARE * data.classes))
        held = np.isin(data.labels, rng.permutation(data.classes)[:count])
        stored = rng.permutation(data.train[~held])[: own.statistics_images]
        held_out = rng.permutation(data.train[held])[: own.probe_images]
        features = looks(self.method, self.pretrained, data.images.take([*stored, *held_out]))
        fitted, tested = np.split(features, [len(stored)])
        return recognition.fit_signature(fitted, tested), tested

    def _some_of_each(self, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        people = sampling.rows_by_label(self.task.data.labels)
        return [rng.permutation(rows)[:count] for rows in people]

    def _tokens(
        self, people: Sequence[np.ndarray], adapter: lora.Adapter, size: tuple[int, int]
    ) -> list[np.ndarray]:
        """Each person's `PooledAndHalves` under `adapter`."""
        data, pretrained, backbone = self.task.data, self.pretrained, self.pretrained.transformer
        weights = np.full((1, backbone.blocks), self.method.lora.scale, np.float32)
        params = merged_tower(pretrained.dtype, pretrained.params, lora.stack([adapter]), weights)
        tokens = features_of(
            data.images.take(data.train[np.concatenate(people)]),
            PooledAndHalves(backbone),
            backbone.resized(params, pretrained.size, size),
            size,
            f"{data.name}: features",
        )
        return np.split(tokens, np.cumsum([len(rows) for rows in people])[:-1])

    def _proxies(self, adapter: lora.Adapter, size: tuple[int, int]) -> np.ndarray:
        """Starting each person's proxy at their own images spares the steps that would find it."""
        people = self._some_of_each(IMAGES_PER_PROXY, self.task.rng("proxies"))
        tokens = [own[:, 0] for own in self._tokens(people, adapter, size)]
        everyone = np.concatenate(tokens)
        means = np.stack([own.mean(axis=0) for own in tokens])
        return np.asarray(unit((means - everyone.mean(axis=0)) / (everyone.std(axis=0) + 1e-6)))

    def _whitening(self, adapter: lora.Adapter) -> dict[str, np.ndarray]:
        """Damps the directions in which images of one person differ."""
        rng = self.task.rng("whitening")
        people = self._some_of_each(IMAGES_PER_WHITENED_PERSON, rng)
        people = [people[index] for index in rng.permutation(len(people))]
        images_so_far = np.cumsum([len(rows) for rows in people])
        within_limit = np.searchsorted(images_so_far, self.method.whitening_images) + 1
        tokens = self._tokens(people[:within_limit], adapter, self.pretrained.size)
        arrays = {}
        parts: dict[str, int | slice] = {"head": 0, "halves": slice(1, None)}
        for name, part in parts.items():
            residuals = np.concatenate([own[:, part] - own[:, part].mean(axis=0) for own in tokens])
            residuals = residuals.reshape(-1, residuals.shape[-1])
            values, vectors = np.linalg.eigh(
                recognition.shrunk(residuals.T @ residuals, 1 - self.method.whitening)
            )
            projection = vectors * np.sqrt(values.mean() / values) @ vectors.T
            arrays[f"{name}.centre"] = np.concatenate(tokens)[:, part].mean(axis=0)
            arrays[f"{name}.projection"] = projection.astype(np.float32)
        return arrays
