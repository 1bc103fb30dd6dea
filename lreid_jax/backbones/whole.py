"""Layers that an export should keep in one piece, since runtimes have fast kernels for them."""

import functools
import json
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array


def whole(layer: Callable[..., Array]) -> Callable[..., Array]:
    """Makes `layer` an inner `jit`, whose name holds its own and its keyword arguments.

    XLA inlines it. Arrays are passed by position, and all else by keyword.
    """

    @functools.cache
    def named(**options: Any) -> Callable[..., Array]:
        def call(*arrays: Array) -> Array:
            return layer(*arrays, **options)

        call.__name__ = f"{layer.__name__} {json.dumps(options)}"
        return jax.jit(call)

    return lambda *arrays, **options: named(**options)(*arrays)


def name_and_options(name: str) -> tuple[str, dict[str, Any]]:
    layer, _, options = name.partition(" ")
    return layer, json.loads(options or "{}")
