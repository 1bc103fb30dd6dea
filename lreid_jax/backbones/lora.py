"""Low-rank adapters of a vision transformer, and their merging into its weights.

An adapter maps the name of each adapted layer to its factors for all blocks:

    {"query": Lora(down=[blocks, d_in, rank], up=[blocks, rank, d_out]), "value": ...}

`stack` puts a domain axis in front of both.
"""

from collections.abc import Mapping, Sequence

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

# The names that configs use, and the layers of a block that they stand for.
TARGETS = {
    "q": ("query",),
    "k": ("key",),
    "v": ("value",),
    "output": ("output",),
    "mlp": ("expand", "contract"),
}
DOWN_NORM = 3**-0.5  # The length of a new adapter's columns.


@flax.struct.dataclass
class Lora:
    """The update `down @ up` of one layer."""

    down: Float[Array | np.ndarray, "... d_in rank"]
    up: Float[Array | np.ndarray, "... rank d_out"]


Adapter = Mapping[str, Lora]


def new_adapter(
    params: PyTree, targets: Sequence[str], rank: int, rng: np.random.Generator
) -> Adapter:
    """An adapter for the tower with these `params` that changes nothing yet."""
    blocks = sum(name.startswith("block_") for name in params)
    adapter = {}
    for layer in sorted({layer for target in targets for layer in TARGETS[target]}):
        d_out, d_in = params["block_0"][layer]["kernel"].shape
        down = rng.uniform(-1, 1, (blocks, d_in, rank)) / np.sqrt(d_in)
        adapter[layer] = Lora(down.astype(np.float32), np.zeros((blocks, rank, d_out), np.float32))
    return adapter


def stack(adapters: Sequence[Adapter]) -> Adapter:
    def together(*factors: Array) -> Array | np.ndarray:
        return np.stack(factors) if isinstance(factors[0], np.ndarray) else jnp.stack(factors)

    stacked: Adapter = jax.tree.map(together, *adapters)
    return stacked


def combine(adapters: Adapter, weights: Float[Array, "domains blocks"]) -> Adapter:
    """One adapter of higher rank, whose update is the weighted sum of the stacked ones'.

    The factors are laid side by side: averaging them would mix one domain's `down` with
    another's `up`.
    """

    def side_by_side(lora: Lora) -> Lora:
        up = lora.up * weights[:, :, None, None]
        return Lora(jnp.concatenate(list(lora.down), axis=2), jnp.concatenate(list(up), axis=1))

    return {layer: side_by_side(lora) for layer, lora in adapters.items()}


def merge(params: PyTree, adapters: Adapter, weights: Float[Array, "domains blocks"]) -> PyTree:
    """Folds the stacked adapters into a copy of `params`. `weights` include alpha / rank."""
    merged = jax.tree.map(lambda leaf: leaf, params)
    for layer, lora in combine(adapters, weights).items():
        for block in range(weights.shape[1]):
            # Accelerators round float32 products by default, and this result is exported.
            update = jnp.einsum("ir,ro->oi", lora.down[block], lora.up[block], precision="highest")
            merged[f"block_{block}"][layer]["kernel"] += update
    return merged


def refactor(adapter: Adapter, rank: int) -> Adapter:
    """The nearest adapter of this rank, with `down` at the scale of a new one's."""

    def truncated(lora: Lora) -> Lora:
        (left, inner_left), (right, inner_right) = np.linalg.qr(lora.down), np.linalg.qr(lora.up.mT)
        u, values, vt = np.linalg.svd(inner_left @ inner_right.mT)
        up = values[:, :rank, None] * vt[:, :rank] @ right.mT
        return Lora(left @ u[..., :rank] * DOWN_NORM, up / DOWN_NORM)

    return {layer: truncated(lora) for layer, lora in jax.device_get(adapter).items()}


def to_arrays(adapter: Adapter) -> dict[str, np.ndarray]:
    return {
        f"adapter.{layer}.{factor}": np.asarray(getattr(lora, factor))
        for layer, lora in adapter.items()
        for factor in ("down", "up")
    }


def from_arrays(arrays: Mapping[str, np.ndarray]) -> Adapter:
    layers = sorted({key.split(".")[1] for key in arrays if key.startswith("adapter.")})
    return {
        layer: Lora(arrays[f"adapter.{layer}.down"], arrays[f"adapter.{layer}.up"])
        for layer in layers
    }
