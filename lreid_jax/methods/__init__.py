"""The lifelong methods. A new one takes a file and a line here: see docs/adding-a-method.md."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from lreid_jax.methods.base import Method


class Entry(NamedTuple):
    """A method by name, so that listing the methods does not import JAX."""

    location: str  # "module:Class".
    sections: tuple[str, ...]  # Of the config. The first holds its rates and augmentations.


METHODS = {
    "steady": Entry(".steady:Steady", ("steady",)),
    "adalreid": Entry(".adalreid:AdalReID", ("adalreid",)),
    "clipreid": Entry(".clipreid:ClipReID", ("clipreid",)),
    "aka": Entry(".aka:Aka", ("cnn", "aka")),
    "sft": Entry(".baselines:Sft", ("cnn",)),
    "sft_t": Entry(".baselines:SftT", ("cnn",)),
    "spd": Entry(".baselines:Spd", ("cnn", "spd")),
    "lwf": Entry(".baselines:LwF", ("cnn",)),
    "crl": Entry(".baselines:Crl", ("cnn", "crl")),
    "crl_t": Entry(".baselines:CrlT", ("cnn", "crl")),
    "joint": Entry(".baselines:Joint", ("cnn",)),
    "joint_t": Entry(".baselines:JointT", ("cnn",)),
}


def method_class(name: str) -> "type[Method]":
    module, _, attribute = METHODS[name].location.partition(":")
    found: type[Method] = getattr(import_module(module, __name__), attribute)
    return found
