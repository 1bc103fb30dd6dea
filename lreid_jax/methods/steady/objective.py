"""`steady`'s objective: cosine losses, in which no collapse of the features pays."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from lreid_jax.inference.readouts import unit
from lreid_jax.methods.adapters import ThroughAdapter
from lreid_jax.training import losses
from lreid_jax.training.augmentation import Augmentation

PROXY_SCALE, PROXY_MARGIN, PAIR_SCALE = 16.0, 0.1, 10.0


@dataclasses.dataclass(frozen=True)
class ProxyObjective:
    """Each image is drawn to its person's proxy, and to that person's other images in the batch."""

    forward: ThroughAdapter
    augment: Augmentation

    def encode(self, params: PyTree, frozen: PyTree, shard: PyTree) -> tuple[Array, None]:
        images = self.augment(shard["pixels"], shard["seeds"])
        return self.forward(params, frozen, images).pooled, None

    def losses(
        self, params: PyTree, frozen: PyTree, encoded: PyTree, whole: PyTree
    ) -> dict[str, Array]:
        labels, vectors = whole["labels"], unit(losses.batch_norm(encoded))
        cosines = losses.similarities(vectors, unit(params["proxies"]))
        logits = PROXY_SCALE * (cosines - PROXY_MARGIN * jax.nn.one_hot(labels, cosines.shape[1]))
        pairs = PAIR_SCALE * losses.similarities(vectors, vectors)
        return {
            "proxy": losses.cross_entropy(logits, labels, frozen["classes"]),
            "pair": losses.contrastive(pairs, labels, ~jnp.eye(len(labels), dtype=bool)),
        }
