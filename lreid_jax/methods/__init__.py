"""The lifelong methods. A new one takes a file, a line here and a section in the default config."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lreid_jax.methods.base import Method

# By name, so that listing the methods does not import JAX.
METHODS = {
    "steady": "lreid_jax.methods.steady:Steady",
    "adalreid": "lreid_jax.methods.adalreid:AdalReID",
}


def method_class(name: str) -> "type[Method]":
    module, _, attribute = METHODS[name].partition(":")
    found: type[Method] = getattr(import_module(module), attribute)
    return found
