"""The methods and backbones by name, among them users' own. See docs/extending.md."""

import sys
from collections.abc import Callable
from importlib import import_module, util
from typing import Any, TypeVar

from lreid_jax.runtime import files
from lreid_jax.runtime.errors import LreidError, first_line

T = TypeVar("T")

# Ours are named as "module:Class", because they build on this package.
METHODS: dict[str, Any] = {
    "steady": "steady:Steady",
    "adalreid": "adalreid:AdalReID",
    "clipreid": "clipreid:ClipReID",
    "aka": "tuned.aka:Aka",
    "sft": "tuned.baselines:Sft",
    "sft_t": "tuned.baselines:SftT",
    "spd": "tuned.baselines:Spd",
    "lwf": "tuned.baselines:LwF",
    "crl": "tuned.baselines:Crl",
    "crl_t": "tuned.baselines:CrlT",
    "joint": "tuned.baselines:Joint",
    "joint_t": "tuned.baselines:JointT",
}
BACKBONES: dict[str, Any] = {}


def method_class(name: str) -> Any:
    if not isinstance(METHODS[name], str):
        return METHODS[name]
    module, _, attribute = METHODS[name].partition(":")
    return getattr(import_module(f"lreid_jax.methods.{module}"), attribute)


def register_method(name: str) -> Callable[[T], T]:
    """Decorates a frozen dataclass, whose fields become the settings `NAME.FIELD`."""
    return _registering(METHODS, name)


def register_backbone(name: str) -> Callable[[T], T]:
    """Decorates a function from an `InputForm` to a backbone and its parameters."""
    return _registering(BACKBONES, name)


def _registering(table: dict[str, Any], name: str) -> Callable[[T], T]:
    if not name.isidentifier() or isinstance(table.get(name), str):
        raise LreidError(f"{name!r} is taken, or no name of letters, digits and underscores")

    def register(value: T) -> T:
        table[name] = value
        return value

    return register


def load_plugin(file: files.PathLike) -> None:
    """Runs a user's file. A model never names one, so that opening a model runs no code."""
    path = files.local(file, "the plugin")
    spec = util.spec_from_file_location(f"lreid_plugin_{path.stem}", path)
    if spec is None or spec.loader is None or not path.is_file():
        raise LreidError(f"there is no Python file {path}; check the path")
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:  # It is the user's code.
        raise LreidError(f"{path} failed ({type(error).__name__}: {first_line(error)})") from error
