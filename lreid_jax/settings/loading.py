"""Configs as users write them: `ml_collections` dictionaries, shipped or in a file."""

import pkgutil
import runpy
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ml_collections import ConfigDict

from lreid_jax.runtime import files
from lreid_jax.runtime.errors import LreidError, first_line, unknown_name
from lreid_jax.settings.checked import Settings
from lreid_jax.settings.schema import Flat

SHIPPED = "lreid_jax.configs"
ConfigLike: TypeAlias = str | Path | ConfigDict


class Variant(NamedTuple):
    """A row of a table, which `lreid sweep` runs."""

    overrides: Mapping[str, Any]
    # mAP, and rank-1 where it was given, in percent: for "seen", "unseen" or a test set's name.
    published: Mapping[str, tuple[float, ...]] = {}


def shipped_configs() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(import_module(SHIPPED).__path__))


def load_config(
    config: str | Path = "default", overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """A shipped config by name, or a Python file with `get_config()`, with `overrides` applied.

    Keys of `overrides` are dotted names, such as "adalreid.lora.rank".
    """
    return as_config(load_settings(config).changed(overrides).values).lock()


def load_settings(config: ConfigLike = "default") -> Settings:
    return Settings.of(flatten(config)) if isinstance(config, ConfigDict) else load_table(config)[0]


def load_table(config: str | Path) -> tuple[Settings, dict[str, Variant]]:
    """A config and the rows of its table by label, if it has one."""
    name = files.named(config, "the config")
    shipped = name in shipped_configs()
    if not shipped and not Path(name).is_file():
        raise unknown_name("config name or file", name, shipped_configs())
    try:
        names = vars(import_module(f"{SHIPPED}.{name}")) if shipped else runpy.run_path(name)
        values = flatten(names["get_config"]().to_dict())
        rows = {
            str(k): Variant(row.overrides, row.published)
            for k, row in names.get("VARIANTS", {}).items()
        }
    except Exception as error:  # It is the user's code.
        raise LreidError(
            f"{name} must define get_config(), returning a ConfigDict, and may define VARIANTS, "
            f"from labels to Variant ({type(error).__name__}: {first_line(error)})"
        ) from error
    return Settings.of(values), rows


def flatten(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> Flat:
    flat: Flat = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = list(value) if isinstance(value, tuple) else value
    return flat


def as_config(values: Flat) -> ConfigDict:
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *sections, name = key.split(".")
        inner = tree
        for section in sections:
            inner = inner.setdefault(section, {})
        inner[name] = tuple(value) if isinstance(value, list) else value
    return ConfigDict(tree)
