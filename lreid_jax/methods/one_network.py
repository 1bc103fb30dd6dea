"""What the methods share that tune one whole network on site after site."""

from collections.abc import Sequence

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

from lreid_jax.inference.routing import Route, Router
from lreid_jax.store.model_folder import Arrays, Revision

PREFIX = "network."


def to_newest(revisions: Sequence[Revision]) -> Router:
    """Every image gets the newest network, so nothing is recognised."""
    return lambda crops: Route(None, revisions[-1].mixture)


def as_arrays(network: PyTree) -> Arrays:
    return {PREFIX + name: np.asarray(x) for name, x in flatten_dict(network, sep=".").items()}


def stored_network(revisions: Sequence[Revision], part: str = "") -> PyTree:
    """The newest network, or the part of it under the key `part`."""
    prefix = f"{PREFIX}{part}." if part else PREFIX
    arrays = revisions[-1].read(prefix)
    return unflatten_dict({name.removeprefix(prefix): x for name, x in arrays.items()}, sep=".")
