"""Settings as they are typed on a command line."""

import collections
from collections.abc import Iterable
from typing import Any

from lreid_jax.errors import LreidError, unknown_name
from lreid_jax.settings import as_list, flatten, load_config

FLAG = "--config."


def take_flags(arguments: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """Separates each `--config.NAME=VALUE` from the other arguments. A list's flag may repeat."""
    overrides: dict[str, str] = {}
    rest = []
    lists = {key for key, value in flatten(load_config()).items() if isinstance(value, list)}
    remaining = iter(arguments)
    for argument in remaining:
        if not argument.startswith(FLAG):
            rest.append(argument)
            continue
        key, equals, value = argument.removeprefix(FLAG).partition("=")
        if not equals and (value := next(remaining, "--")).startswith("--"):
            raise LreidError(f"{argument} needs a value, as in {argument}=VALUE")
        overrides[key] = f"{overrides[key]},{value}" if key in overrides and key in lists else value
    return overrides, rest


def take_grid(flags: Iterable[str]) -> dict[str, list[Any]]:
    """The values to try for each `NAME=A,B`. A list's flag gives one value, and may repeat."""
    known = flatten(load_config())
    grid: dict[str, list[Any]] = collections.defaultdict(list)
    for flag in flags:
        key, equals, text = flag.partition("=")
        if not equals:
            raise LreidError(f"--vary {flag} needs values, as in --vary {flag}=A,B")
        if key not in known:
            raise unknown_name("setting", key, known)
        grid[key] += [text] if isinstance(known[key], list) else as_list(text)
    return dict(grid)
