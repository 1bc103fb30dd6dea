"""The exceptions that users are meant to see."""

import difflib
from collections.abc import Iterable, Sequence


class LreidError(Exception):
    """A fault in the input or the surroundings. Its message names the cause and the way out."""


class Diverged(LreidError):
    """Training left the finite numbers. Other settings may still work."""


class Damaged(LreidError):
    """A stored file is not what was written."""

    def __init__(self, what: object, way_out: str = "restore it from a copy") -> None:
        super().__init__(f"{what} is missing or damaged; {way_out}")


class Superseded(LreidError):
    """Another process changed what was being read, so the same call again will do."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> LreidError:
    """An error for a mistyped name, with the nearest known one or else all of them."""
    names = list(known)
    close = difflib.get_close_matches(name, names, n=1, cutoff=0.75)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from: {', '.join(names)}"
    return LreidError(f"unknown {kind} {name!r}; {hint}")


def some(items: Sequence[object], limit: int = 5) -> str:
    """The first few items and a count of the rest."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + rest


def first_line(error: BaseException) -> str:
    """Another library's message, cut to fit into one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]
