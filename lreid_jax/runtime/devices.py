"""Data parallelism over the devices of all hosts. The only module that calls `pmap`."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

AXIS = "batch"


def replicate(tree: PyTree) -> PyTree:
    """Copies `tree` to every device, placed as `parallel` returns it, so nothing traces twice."""
    mesh = Mesh(np.array(jax.local_devices()), (AXIS,))
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec()))


def pad_rows(array: np.ndarray, rows: int) -> np.ndarray:
    return np.pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1))


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def own_rows(rows: int) -> slice:
    """This host's part of a batch of so many rows. It may reach into the padding."""
    each = round_up(rows, jax.device_count()) // jax.process_count()
    return slice(each * jax.process_index(), each * (jax.process_index() + 1))


def shard(tree: PyTree, rows: int) -> PyTree:
    """Deals this host's part of `rows` rows out to its devices, padded with rows of zeros."""
    own, count = own_rows(rows), jax.local_device_count()

    def deal(array: np.ndarray) -> np.ndarray:
        return pad_rows(array, own.stop - own.start).reshape(count, -1, *array.shape[1:])

    return jax.tree.map(deal, tree)


def gather(tree: PyTree) -> PyTree:
    """Inside `parallel`: the rows of all devices, in their order before `shard`."""
    return jax.lax.all_gather(tree, AXIS, tiled=True)


def mean(tree: PyTree) -> PyTree:
    """Inside `parallel`: the mean over devices."""
    return jax.lax.pmean(tree, AXIS)


def parallel(step: Callable[[PyTree, PyTree, PyTree], PyTree]) -> Callable[..., Any]:
    """Compiles `step(state, shared, shard)`, whose result is the same on every device.

    The memory of `state` is reused for the result.
    """
    return jax.pmap(step, AXIS, in_axes=(None, None, 0), out_axes=None, donate_argnums=0)


@functools.cache
def _rowwise(function: Callable[[PyTree, Any], Any]) -> Callable[..., Any]:
    def on_all(params: PyTree, shard: Any) -> Any:
        return gather(function(params, shard))

    return jax.pmap(on_all, AXIS, in_axes=(None, 0), out_axes=None)


def map_rows(
    function: Callable[[PyTree, Any], Any],
    params: PyTree,
    batches: Iterable[np.ndarray],
    total: int,
    batch_size: int,
) -> np.ndarray:
    """Applies `function(params, batch)` to `total` rows. Equal functions compile once.

    Each host gives its `own_rows` of every batch, and gets the result of all.
    """
    params = replicate(params)
    result: np.ndarray = np.empty(0, np.float32)
    for index, batch in enumerate(batches):
        rows = np.asarray(_rowwise(function)(params, shard(batch, batch_size)))
        if index == 0:
            result = np.empty((total, *rows.shape[1:]), rows.dtype)
        place = result[index * batch_size :][:batch_size]
        place[:] = rows[: len(place)]
    return result
