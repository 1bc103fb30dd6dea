"""The objectives of CLIP-ReID's two stages."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from lreid_jax.backbones.clip_text import TextTower
from lreid_jax.backbones.protocol import Features
from lreid_jax.inference.readouts import unit
from lreid_jax.training import losses
from lreid_jax.training.augmentation import Augmentation

IDENTITY_WEIGHT = 0.25
HEADS = ("final", "projected")

# From the trained and the frozen parameters, and normalised images.
Forward = Callable[[PyTree, PyTree, Array], Features]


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
class ImageObjective:
    """Stage 2: identity, triplet and, given the prompts' features, image-to-text losses."""

    forward: Forward
    augment: Augmentation
    # While most hardest triplets are wrong, the published loss on raw features falls fastest by
    # pulling all of them to one point. Directions from the batch's mean cannot shrink.
    triplet_on_directions: bool = False

    def encode(self, params: PyTree, frozen: PyTree, shard: PyTree) -> tuple[PyTree, None]:
        """The class token at three depths."""
        found = self.forward(params, frozen, self.augment(shard["pixels"], shard["seeds"]))
        return (found.tokens[-1][:, 0], found.pooled, found.projected), None

    def losses(
        self, params: PyTree, frozen: PyTree, encoded: PyTree, whole: PyTree
    ) -> dict[str, Array]:
        labels, classes = whole["labels"], frozen["classes"]
        _, final, projected = encoded

        def identity(name: str, x: Array) -> Array:
            # The necks serve only this loss and are dropped after, so they keep no running mean.
            head = params["heads"][name]
            neck = losses.batch_norm(x) * head["scale"]
            return losses.cross_entropy(
                losses.similarities(neck, head["classifier"]), labels, classes
            )

        def triplet(x: Array) -> Array:
            return losses.triplet(
                unit(x - x.mean(axis=0)) if self.triplet_on_directions else x, labels
            )

        terms = {
            "identity": IDENTITY_WEIGHT
            * (identity("final", final) + identity("projected", projected)),
            "triplet": jnp.stack([triplet(x) for x in encoded]).sum(),
        }
        if "texts" in frozen:
            logits = losses.similarities(projected, frozen["texts"])
            terms["image-to-text"] = losses.cross_entropy(logits, labels, classes)
        return terms


def new_heads(tower: PyTree, classes: int, slots: int, rng: np.random.Generator) -> PyTree:
    def head(width: int) -> PyTree:
        classifier = np.zeros((slots, width))
        classifier[:classes] = rng.normal(0, 0.001, (classes, width))
        return jax.tree.map(np.float32, {"scale": np.ones(width), "classifier": classifier})

    return dict(zip(HEADS, map(head, tower["project"]["kernel"].shape[::-1]), strict=True))
