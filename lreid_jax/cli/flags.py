"""Settings as they are typed on a command line."""

import collections
from collections.abc import Iterable
from typing import Any

from lreid_jax.runtime.errors import LreidError, unknown_name
from lreid_jax.settings.checked import all_settings
from lreid_jax.settings.registry import load_plugin
from lreid_jax.settings.schema import as_list

FLAG, PLUGIN = "--config.", "--plugin"
PLUGIN_HELP = "a file that registers a method or a backbone of your own; may repeat"


def take_flags(arguments: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """Loads each `--plugin`, and separates each `--config.NAME=VALUE` from the other arguments.

    A list's flag may repeat.
    """
    given, rest, remaining = collections.defaultdict(list), [], iter(arguments)
    for argument in remaining:
        flag, equals, value = argument.partition("=")
        if not flag.startswith(FLAG) and flag != PLUGIN:
            rest.append(argument)
        elif not equals and (value := next(remaining, "--")).startswith("--"):
            raise LreidError(f"{argument} needs a value, as in {argument}=VALUE")
        elif flag == PLUGIN:
            load_plugin(value)
        else:
            given[flag.removeprefix(FLAG)].append(value)
    lists = {key for key, setting in all_settings().items() if setting.is_list} if given else ()
    return {key: ",".join(x) if key in lists else x[-1] for key, x in given.items()}, rest


def take_grid(flags: Iterable[str]) -> dict[str, list[Any]]:
    """The values to try for each `NAME=A,B`. A list's flag gives one value, and may repeat."""
    known = all_settings()
    grid: dict[str, list[Any]] = collections.defaultdict(list)
    for flag in flags:
        key, equals, text = flag.partition("=")
        if not equals:
            raise LreidError(f"--vary {flag} needs values, as in --vary {flag}=A,B")
        if key not in known:
            raise unknown_name("setting", key, known)
        grid[key] += [text] if known[key].is_list else as_list(text)
    return dict(grid)
