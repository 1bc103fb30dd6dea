"""Large matrix products on a device, for results that the host reads block by block."""

import itertools
from collections.abc import Iterable, Iterator

import jax
import numpy as np
from jaxtyping import Float

from lreid_jax.runtime.precision import linear

_product = jax.jit(linear, static_argnums=2)


def block_products(
    blocks: Iterable[Float[np.ndarray, "rows d"]], right: Float[np.ndarray, "columns d"]
) -> Iterator[Float[np.ndarray, "rows columns"]]:
    """Each `block @ right.T`. The next one is started before this one is handed over."""
    on_device = jax.device_put(right)
    started = (_product(block, on_device, "float32") for block in blocks)
    for product, _ in itertools.pairwise(itertools.chain(started, [None])):
        yield np.asarray(product)
