"""Loading, overriding, checking and comparing configs."""

import ast
import math
import pkgutil
import runpy
from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from lreid_jax import configs
from lreid_jax.configs import Variant
from lreid_jax.errors import LreidError, first_line, unknown_name
from lreid_jax.methods import METHODS
from lreid_jax.selection.schedules import SCHEDULES

Flat = dict[str, Any]

# These change where things are or how fast they go, but no result.
CIRCUMSTANCES = ("data_root", "checkpoint_seconds", "cache_mib", "embed_batch_size")
# These change scores but not what is learned, so one trained model serves all their values.
TEST_ONLY = ("test_probe", "rerank", "mirror", "centre_cameras", "aka.fused_scores")
# A record of settings leaves these out where no step is coarse.
COARSE, NOT_COARSE = "steady.coarse.", {"steady.coarse.share": 0.0}
# Rules go by the end of a setting's name, so each method's own copy of a setting follows them.
CHOICES: dict[str, Iterable[str]] = {
    "method": METHODS,
    "precision": ("auto", "bfloat16", "float32"),
    "evaluate": ("every", "seen", "last"),
    "unseen_splits": ("all", "first"),
    "unseen_score": ("averaged", "pooled"),
    "lora.targets": ("q", "k", "v", "output", "mlp"),
    "selector.schedule": SCHEDULES,
    "triplet": ("raw", "directions"),
    "start": ("average", "previous", "pretrained"),
    "schedule": ("cosine", "drops"),
    "form": ("code", "paper"),
}
RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("height", "width"), (1, 2048)),
    **dict.fromkeys(
        ("stride", "rank", "vertices", "neighbours", "batch_size", "embed_batch_size"), (1, 65536)
    ),
    **dict.fromkeys(("instances", "drawn_people"), (2, 4096)),
    **dict.fromkeys(
        ("statistics_images", "probe_images", "whitening_images", "block"), (1, math.inf)
    ),
    **dict.fromkeys(("floor", "alpha", "temperature"), (1e-9, math.inf)),
    **dict.fromkeys(("flip", "erase", "colour", "keep"), (0, 1)),
    **dict.fromkeys(("whitening", "share"), (0, 0.99)),
    "image_size": (75, 1024),
    "seed": (0, 2**32 - 1),
}
ANY_NUMBER = (0, math.inf)


def shipped_configs() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(configs.__path__)]


def load_config(
    config: str | Path = "default", overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """A shipped config by name, or a Python file with `get_config()`, with `overrides` applied.

    Keys of `overrides` are dotted names, such as "adalreid.lora.rank".
    """
    return override(load_table(config)[0], overrides or {})


def load_variants(config: str | Path) -> dict[str, Variant]:
    """The rows of the config's table by label, if it has one."""
    return load_table(config)[1]


def load_table(config: str | Path) -> tuple[ConfigDict, dict[str, Variant]]:
    """A config and its rows, from one reading of its file."""
    name = str(config)
    if name in shipped_configs():
        module = import_module(f"{configs.__name__}.{name}")
        return module.get_config(), getattr(module, "VARIANTS", {})
    if not Path(name).is_file():
        raise unknown_name("config name or file", name, shipped_configs())
    try:
        names = runpy.run_path(name)
        values = flatten(names["get_config"]().to_dict())
        variants = {
            str(k): Variant(row.overrides, row.published)
            for k, row in names.get("VARIANTS", {}).items()
        }
    except Exception as error:  # It is the user's code.
        raise LreidError(
            f"{name} must define get_config(), returning a ConfigDict, and may define VARIANTS, "
            f"from labels to Variant ({type(error).__name__}: {first_line(error)})"
        ) from error
    return override(load_config(), values), variants


def flatten(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> Flat:
    flat: Flat = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = list(value) if isinstance(value, tuple) else value
    return flat


def override(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """A checked copy of `config` with these values, which may be text as typed in a flag."""
    current, changed = flatten(config), ConfigDict(config.to_dict())
    for key, value in overrides.items():
        if key not in current:
            raise unknown_name("setting", key, current)
        changed.update_from_flattened_dict({key: _converted(key, value, current[key])})
    validate(changed)
    return changed.lock()


def as_list(value: str | Iterable[Any]) -> list[Any]:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return list(value)


def _converted(key: str, value: Any, like: Any) -> Any:
    try:
        if isinstance(like, list):
            if isinstance(value, str) and value.startswith(("(", "[")):
                value = ast.literal_eval(value)
            kind = 0 if key.endswith("epochs") else ""
            return tuple(_converted(key, item, kind) for item in as_list(value))
        if isinstance(like, bool):
            return {"true": True, "1": True, "false": False, "0": False}[str(value).lower()]
        return type(like)(str(value))
    except (ValueError, KeyError, SyntaxError, TypeError):
        kinds = {
            bool: "true or false",
            int: "a whole number",
            float: "a number",
            list: "a list such as a,b",
        }
        raise LreidError(f"{key} must be {kinds[type(like)]}, not {value!r}") from None


def _rule(rules: Mapping[str, Any], key: str) -> Any:
    return next((rule for name, rule in rules.items() if f".{key}".endswith(f".{name}")), None)


def validate(config: ConfigDict) -> None:
    for key, value in flatten(config).items():
        for item in value if isinstance(value, list) else [value]:
            choices, (low, high) = _rule(CHOICES, key), _rule(RANGES, key) or ANY_NUMBER
            if choices and item not in choices:
                raise unknown_name(key, item, choices)
            if isinstance(item, int | float) and not (low <= item <= high and math.isfinite(item)):
                bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise LreidError(f"{key} must be {bounds}, not {item}")
        if key.endswith("targets") and not value:
            raise LreidError(
                f"{key} is empty, so nothing would be trained; name at least one layer"
            )
    if config.batch_size % config.instances or config.batch_size < 2 * config.instances:
        raise LreidError(
            f"batch_size {config.batch_size} must be a multiple of instances {config.instances}, "
            "and hold at least two people"
        )
    if not config.epochs and not config.min_steps:
        raise LreidError("epochs and min_steps are both 0, so nothing would be trained; raise one")


def trains_coarsely(config: ConfigDict) -> bool:
    return bool(config.steady.coarse.share and config.steady.coarse.height < config.height)


def in_effect(config: ConfigDict) -> Flat:
    """The settings that can change a result: other methods' sections play no part."""
    sections = {section for entry in METHODS.values() for section in entry.sections}
    others = tuple(f"{name}." for name in sections - set(METHODS[config.method].sections))
    if not trains_coarsely(config):
        others += (COARSE,)
    return {
        k: v
        for k, v in flatten(config).items()
        if k not in CIRCUMSTANCES and not k.startswith(others)
    }


def differences(stored: Flat, given: Flat) -> list[str]:
    return [
        f"{k}: {stored[k]!r} there, {given[k]!r} here"
        for k in stored
        if k in given and stored[k] != given[k]
    ]
