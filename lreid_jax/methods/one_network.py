"""What the methods share that tune one whole network on site after site."""

from collections.abc import Sequence

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

from lreid_jax.data.images import Images
from lreid_jax.methods.base import LearnedSite, Lesson, Method, Route, Task
from lreid_jax.training.checkpoints import Curves

PREFIX = "network."


class OneNetwork(Method):
    """Every image gets the newest network, so nothing is recognised and no old one is kept."""

    one_network = True

    def route(self, images: Images, learned: Sequence[LearnedSite]) -> Route:
        return Route(None, learned[-1].mixture)


def network_lesson(task: Task, network: PyTree, curves: dict[str, Curves]) -> Lesson:
    arrays = {PREFIX + name: np.asarray(x) for name, x in flatten_dict(network, sep=".").items()}
    return Lesson(arrays, {task.site.name: [1.0]}, curves)


def stored_network(learned: Sequence[LearnedSite], part: str = "") -> PyTree:
    """The newest network, or the part of it under the key `part`."""
    prefix = f"{PREFIX}{part}." if part else PREFIX
    arrays = learned[-1].read(prefix)
    return unflatten_dict({name.removeprefix(prefix): x for name, x in arrays.items()}, sep=".")
