"""`steady`'s objective: cosine losses, in which no collapse of the features pays."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from lreid_jax.models.features import unit
from lreid_jax.training import losses
from lreid_jax.training.clip_reid import AdapterObjective

PROXY_SCALE, PROXY_MARGIN, PAIR_SCALE = 16.0, 0.1, 10.0


class ProxyObjective(AdapterObjective):
    """Each image is drawn to its person's proxy, and to that person's other images in the batch."""

    def losses(
        self, params: PyTree, frozen: PyTree, encoded: PyTree, whole: PyTree
    ) -> dict[str, Array]:
        labels, vectors = whole["labels"], unit(losses.batch_norm(encoded.final))
        cosines = losses.similarities(vectors, unit(params["proxies"]))
        logits = PROXY_SCALE * (cosines - PROXY_MARGIN * jax.nn.one_hot(labels, cosines.shape[1]))
        pairs = PAIR_SCALE * losses.similarities(vectors, vectors)
        return {
            "proxy": losses.cross_entropy(logits, labels, frozen["classes"]),
            "pair": losses.contrastive(pairs, labels, ~jnp.eye(len(labels), dtype=bool)),
        }
