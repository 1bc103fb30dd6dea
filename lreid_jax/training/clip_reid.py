"""The objectives of CLIP-ReID's two stages. The second trains an adapter or the whole tower."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, Float, PyTree

from lreid_jax.data.augmentation import Augmentation
from lreid_jax.models import lora
from lreid_jax.models.clip import ImageFeatures, ImageTower, TextTower
from lreid_jax.models.features import unit
from lreid_jax.selection.wasserstein import mixture_weights
from lreid_jax.training import losses

IDENTITY_WEIGHT = 0.25
HEADS = ("final", "projected")


@dataclasses.dataclass(frozen=True)
class PromptObjective:
    """Stage 1: each person's prompt moves towards their images' cached features."""

    tower: TextTower

    def encode(self, params: PyTree, frozen: PyTree, shard: PyTree) -> tuple[Array, None]:
        """`shard` holds each person of the batch once."""
        return self(frozen, params["prompts"][shard]), None

    def __call__(self, frozen: PyTree, slots: Array) -> Float[Array, "people d"]:
        return jnp.asarray(self.tower.apply({"params": frozen}, slots))

    def losses(
        self, params: PyTree, frozen: PyTree, encoded: PyTree, whole: PyTree
    ) -> dict[str, Array]:
        logits = losses.similarities(whole["features"], encoded[whole["person"]])
        pairs = whole["real"][:, None] & whole["real"]
        return {
            "image-to-text": losses.contrastive(logits, whole["person"], pairs),
            "text-to-image": losses.contrastive(logits.T, whole["person"], pairs),
        }


@dataclasses.dataclass(frozen=True)
class AdapterObjective:
    """Runs augmented images through the frozen tower and the adapter in training."""

    tower: ImageTower
    augment: Augmentation

    def adapter(self, params: PyTree, frozen: PyTree) -> lora.Adapter:
        return lora.combine(lora.stack([params["adapter"]]), frozen["weights"][None])

    def encode(self, params: PyTree, frozen: PyTree, shard: PyTree) -> tuple[ImageFeatures, None]:
        images = self.augment(shard["pixels"], shard["seeds"])
        return self.tower.run(frozen["tower"], images, self.adapter(params, frozen))[0], None


@dataclasses.dataclass(frozen=True)
class ImageObjective(AdapterObjective):
    """Stage 2: identity, triplet and, given the prompts' features, image-to-text losses."""

    # While most hardest triplets are wrong, the published loss on raw features falls fastest by
    # pulling all of them to one point. Directions from the batch's mean cannot shrink.
    triplet_on_directions: bool = False

    def losses(
        self, params: PyTree, frozen: PyTree, encoded: PyTree, whole: PyTree
    ) -> dict[str, Array]:
        labels, classes = whole["labels"], frozen["classes"]

        def identity(name: str) -> Array:
            # The necks serve only this loss and are dropped after, so they keep no running mean.
            head = params["heads"][name]
            neck = losses.batch_norm(getattr(encoded, name)) * head["scale"]
            return losses.cross_entropy(
                losses.similarities(neck, head["classifier"]), labels, classes
            )

        def triplet(x: Array) -> Array:
            return losses.triplet(
                unit(x - x.mean(axis=0)) if self.triplet_on_directions else x, labels
            )

        terms = {
            "identity": IDENTITY_WEIGHT * jnp.stack([identity(name) for name in HEADS]).sum(),
            "triplet": jnp.stack([triplet(x) for x in encoded]).sum(),
        }
        if "texts" in frozen:
            logits = losses.similarities(encoded.projected, frozen["texts"])
            terms["image-to-text"] = losses.cross_entropy(logits, labels, classes)
        return terms


class LearnedTemperatureObjective(ImageObjective):
    """Stage 2 with the mixture in training too, so earlier adapters cannot be folded in."""

    def adapter(self, params: PyTree, frozen: PyTree) -> lora.Adapter:
        temperatures = frozen["temperatures"] * jnp.exp(params["temperature"])
        weights = frozen["scale"] * mixture_weights(frozen["distances"], temperatures)
        return lora.combine(lora.stack([*frozen["earlier"], params["adapter"]]), weights)


class WholeTowerObjective(ImageObjective):
    """Stage 2 as CLIP-ReID has it. Biases are a group of their own, for their higher rate."""

    def encode(self, params: PyTree, frozen: PyTree, shard: PyTree) -> tuple[ImageFeatures, None]:
        tower = unflatten_dict(params["backbone"] | params["biases"], sep=".")
        return self.tower.run(tower, self.augment(shard["pixels"], shard["seeds"]))[0], None


def new_heads(tower: ImageTower, classes: int, slots: int, rng: np.random.Generator) -> PyTree:
    def head(width: int) -> PyTree:
        classifier = np.zeros((slots, width))
        classifier[:classes] = rng.normal(0, 0.001, (classes, width))
        return jax.tree.map(np.float32, {"scale": np.ones(width), "classifier": classifier})

    return dict(zip(HEADS, map(head, (tower.width, tower.projection)), strict=True))
