"""What the methods share that give each site a LoRA adapter on a frozen CLIP."""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

from lreid_jax import devices, progress
from lreid_jax.data import sampling
from lreid_jax.data.augmentation import Augmentation
from lreid_jax.data.images import Images
from lreid_jax.data.loading import TrainingPixels, inference_batches
from lreid_jax.data.site import Site
from lreid_jax.methods.base import Encoder, LearnedSite, Method, Mixture
from lreid_jax.models import lora
from lreid_jax.models.clip_weights import CLIP, Clip
from lreid_jax.models.features import Embedding
from lreid_jax.models.precision import cast_kernels, product_dtype
from lreid_jax.training import rates
from lreid_jax.training.loop import Stage
from lreid_jax.training.step import Batch, Objective

IMAGE_STAGE = "images"
CLASS_MULTIPLE = 32
# No setting: the batch size changes rounding, which must reach no mixture and no stored value.
FEATURE_BATCH = 32


@functools.partial(jax.jit, static_argnums=0)
def _merged(dtype: str, params: PyTree, adapters: Sequence[lora.Adapter], weights: Array) -> PyTree:
    return cast_kernels(
        lora.merge(params, lora.stack(adapters), weights) if adapters else params, dtype
    )


class AdapterMethod(Method):
    @functools.cached_property
    def clip(self) -> Clip:
        config = self.config
        size = config.height, config.width
        return Clip(self.weights(CLIP), size, config.stride, product_dtype(config.precision))

    @property
    def scale(self) -> float:
        return float(self.own.lora.alpha / self.own.lora.rank)

    @property
    def augmentation(self) -> Augmentation:
        return Augmentation(pad=self.config.pad, **self.own.augment)

    def rng(self, learned: Sequence[LearnedSite], purpose: str) -> np.random.Generator:
        """A stream for each purpose, so that a resumed run can skip what is finished."""
        return np.random.default_rng([self.config.seed, len(learned), *purpose.encode()])

    def new_adapter(self, learned: Sequence[LearnedSite]) -> lora.Adapter:
        shape = self.own.lora
        return lora.new_adapter(
            self.clip.image_params, shape.targets, shape.rank, self.rng(learned, "adapter")
        )

    def tower_params(
        self, mixture: Mixture, learned: Sequence[LearnedSite], dtype: str | None = None
    ) -> PyTree:
        """The image tower with the mixture's adapters folded in. The others are never read."""
        used = [site for site in learned if site.name in mixture]
        return self.merged(
            [stored_adapter(site) for site in used], [mixture[site.name] for site in used], dtype
        )

    def merged(
        self,
        adapters: Sequence[lora.Adapter],
        weights: Sequence[Sequence[float]],
        dtype: str | None = None,
    ) -> PyTree:
        scaled = self.scale * np.array(weights, np.float32)
        return _merged(dtype or self.clip.dtype, self.clip.image_params, adapters, scaled)

    def head(
        self, mixture: Mixture, learned: Sequence[LearnedSite]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the projection that turn the final class token into an embedding.

        CLIP-ReID's is the token itself, and beside it CLIP's projection of it.
        """
        same = np.eye(self.clip.image_tower.width, dtype=np.float32)
        return np.zeros_like(same[0]), np.concatenate(
            [same, self.clip.image_params["project"]["kernel"]]
        )

    def encoder(
        self, mixture: Mixture, learned: Sequence[LearnedSite], dtype: str | None = None
    ) -> Encoder:
        centre, projection = self.head(mixture, learned)
        params = {
            "tower": self.tower_params(mixture, learned, dtype),
            "centre": centre,
            "projection": projection,
        }
        return Encoder(self.clip.image_tower.clone(dtype=dtype or self.clip.dtype), params)

    def embed(self, encoder: Encoder, images: Images) -> Float[np.ndarray, "images dimensions"]:
        function, batch_size = Embedding(encoder.tower), self.config.embed_batch_size
        return self.features(function, encoder.params, images, "embedding", batch_size=batch_size)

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
        batches = inference_batches(images, size or self.clip.size, batch_size)
        shown = progress.bar(batches, label, -(-len(images) // batch_size), "batch")
        return devices.map_rows(function, params, shown, len(images), batch_size)

    def image_stage(
        self,
        site: Site,
        learned: Sequence[LearnedSite],
        objective: Objective,
        params: dict[str, PyTree],
        frozen: Callable[[], PyTree],
    ) -> Stage:
        """Trains on batches of people. The adapter has its own rate; all else has the heads'."""
        config, own, rng = self.config, self.own, self.rng(learned, "batches")
        people, instances = sampling.fit_batch(site.labels, config.batch_size, config.instances)
        if (people * instances, instances) != (config.batch_size, config.instances):
            progress.say(
                f"{site.name}: batches of {people} people x {instances} images, not "
                f"{config.batch_size // config.instances} x {config.instances}, to fit its "
                f"{site.classes:,} people and {len(site.train):,} images"
            )
        length = sampling.Length(
            config.epochs, config.min_steps, config.max_steps, config.max_epochs
        )
        plan = sampling.identity_batches(site.labels, people, instances, length, rng)
        seeds = rng.integers(2**32, size=plan.rows.shape, dtype=np.uint32)
        if own.schedule == "cosine":
            factors = rates.warm_cosine(len(plan.rows), own.warmup)
        else:
            factors = rates.warm_drops(plan.epochs, own.warmup, own.drop_epochs)
        pixels = TrainingPixels(site.images.take(site.train), self.clip.size, config.cache_mib)

        def batch_at(step: int) -> Batch:
            rows = plan.rows[step]
            return Batch(
                {"pixels": pixels[rows], "seeds": seeds[step]}, {"labels": site.labels[rows]}
            )

        by_group = {
            group: factors * (own.rate if group == "adapter" else own.head_rate) for group in params
        }
        return Stage(
            IMAGE_STAGE, objective, params, by_group, own.weight_decay, lambda: (frozen(), batch_at)
        )


def stored_adapter(site: LearnedSite) -> lora.Adapter:
    return lora.from_arrays(site.read("adapter."))
