"""One optimiser step, spread over all devices."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from lreid_jax.runtime import devices

# A term whose name starts so is recorded, but is no part of the loss.
WATCHED = "watched "
TOTAL, GRADIENT_NORM = "loss", f"{WATCHED}gradient norm"
MOMENTS_UPDATE = 0.1


class Objective(Hashable, Protocol):
    """What a stage minimises. Equal objectives share one compilation, so keep data out of it."""

    def encode(self, params: PyTree, frozen: PyTree, shard: PyTree) -> tuple[PyTree, PyTree]:
        """The costly part: a row for each of one device's, and any batch norms' moments."""

    def losses(
        self, params: PyTree, frozen: PyTree, encoded: PyTree, whole: PyTree
    ) -> dict[str, Array]:
        """The terms of the loss, from the rows of all devices."""


class Batch(NamedTuple):
    size: int
    rows: PyTree  # This host's `devices.own_rows`, dealt out to its devices for `encode`.
    whole: PyTree  # Seen by every device, for `losses`.


def optimiser(weight_decay: float) -> Any:
    """Adam with the decay added to the gradient, as in the papers' code. Rates come per step."""
    import optax

    return optax.chain(optax.add_decayed_weights(weight_decay), optax.scale_by_adam())


def terms_and_gradients(
    objective: Objective, rows: int, params: PyTree, frozen: PyTree, shard: PyTree, whole: PyTree
) -> tuple[dict[str, Array], PyTree, PyTree]:
    """Inside `devices.parallel`: the loss terms, gradient and moments of a batch of `rows` rows."""

    def total(params: PyTree) -> tuple[Array, PyTree]:
        own, moments = objective.encode(params, frozen, shard)
        encoded = jax.tree.map(lambda x: x[:rows], devices.gather(own))
        terms = objective.losses(params, frozen, encoded, whole)
        loss = jnp.stack([x for name, x in terms.items() if not name.startswith(WATCHED)]).sum()
        return loss, (terms | {TOTAL: loss}, moments)

    gradients, (terms, moments) = jax.grad(total, has_aux=True)(params)
    return terms, devices.mean(gradients), moments


@functools.cache
def _compiled(objective: Objective, rows: int, weight_decay: float) -> Callable[..., Any]:
    import optax

    def step(state: PyTree, shared: PyTree, own: PyTree) -> PyTree:
        params, (frozen, whole, rates), (shard, stop) = state["params"], shared, own
        terms, gradients, moments = terms_and_gradients(
            objective, rows, params, frozen, shard, whole
        )
        updates, adam = optimiser(weight_decay).update(gradients, state["adam"], params)
        params = {
            group: optax.tree.add_scale(params[group], -rates[group], updates[group])
            for group in params
        }
        terms[GRADIENT_NORM] = optax.tree.norm(gradients)
        running = optax.incremental_update(moments, state["running"], MOMENTS_UPDATE)
        return {"params": params, "adam": adam, "running": running}, terms, devices.mean(stop) > 0

    return devices.parallel(step)


def take_step(
    objective: Objective,
    weight_decay: float,
    state: PyTree,
    frozen: PyTree,
    batch: Batch,
    rates: dict[str, Any],
    stop: bool,
) -> tuple[PyTree, dict[str, Array], Array]:
    """Returns the next state, the loss terms, and whether any host said `stop`.

    `rates` has one for each key of the params.
    """
    own = devices.shard(batch.rows, batch.size), np.full(jax.local_device_count(), stop, np.float32)
    step = _compiled(objective, batch.size, weight_decay)
    state, terms, anyone_stops = step(state, (frozen, batch.whole, rates), own)
    return state, terms, anyone_stops
