"""Checks the shapes and dtypes in the package's signatures, and nothing else about its types."""

import functools
import inspect
import typing
from typing import Any

from jaxtyping import AbstractArray


def _shape_in(annotation):
    """NumPy's and JAX's arrays stand for each other, since `jit` turns one into the other."""
    for option in (
        annotation,
        *typing.get_args(annotation) * (typing.get_origin(annotation) in UNIONS),
    ):
        if inspect.isclass(option) and issubclass(option, AbstractArray):
            return option.dtype[Any, option.dim_str]
    return None


UNIONS = (typing.Union, type(int | str))


def checked(function):
    signature = inspect.signature(function)
    shapes = {name: _shape_in(x.annotation) for name, x in signature.parameters.items()}
    shapes["return"] = _shape_in(signature.return_annotation)
    # JAX rebuilds dataclasses with other leaves, such as their norms.
    if not any(shapes.values()) or function.__name__ == "__init__":
        return function

    def check(name, value):
        if shapes[name] and hasattr(value, "shape") and not isinstance(value, shapes[name]):
            raise TypeError(f"{name} is {value.dtype}{value.shape}, not {shapes[name].__name__}")

    @functools.wraps(function)
    def checking(*arguments, **options):
        for name, value in signature.bind(*arguments, **options).arguments.items():
            check(name, value)
        check("return", result := function(*arguments, **options))
        return result

    return checking
