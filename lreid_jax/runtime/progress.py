"""Progress and remarks, on standard error so that standard output holds only results."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def bar(items: Iterable[Any], label: str, total: int, unit: str, start: int = 0) -> "tqdm[Any]":
    """A bar with the time left. Short jobs show none, and log files get few updates."""
    terminal = sys.stderr.isatty()
    return tqdm(
        items,
        desc=label,
        total=total,
        initial=start,
        unit=unit,
        delay=1 if terminal else 10,
        mininterval=0.2 if terminal else 10,
        maxinterval=30,
        leave=not terminal,
    )
