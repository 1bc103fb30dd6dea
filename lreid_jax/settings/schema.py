"""Settings are the fields of frozen dataclasses, each with a `Rule` in its annotation:

    rank: Annotated[int, Rule(Scope.MODEL, low=1)] = 32

A field that is itself such a dataclass gives dotted names, as in `steady.lora.rank`.
"""

import ast
import dataclasses
import enum
import typing
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from lreid_jax.runtime.errors import LreidError, unknown_name

Flat = dict[str, Any]  # Values by dotted name, with lists for tuples, as JSON holds them.
KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


class Scope(enum.Enum):
    MODEL = enum.auto()  # Fixed once the first site is learned.
    TRAINING = enum.auto()  # The model remembers the first site's value; a call may give another.
    CALL = enum.auto()  # Holds for one run or call, and is not passed on to the next.


class Step(enum.Flag):
    """The pieces of work that a command is made of, and in which a setting can have an effect."""

    FIND = enum.auto()  # Opening a dataset by its name.
    DRAW = enum.auto()
    DECODE = enum.auto()
    CHECK = enum.auto()
    LOAD = enum.auto()  # The networks.
    TRAIN = enum.auto()
    SPLIT = enum.auto()  # Choosing whom to test.
    ROUTE = enum.auto()
    EMBED = enum.auto()
    SCORE = enum.auto()
    RUN = enum.auto()  # A sequence of domains.


class Condition(NamedTuple):
    """`holds` gets all values by dotted name, and those of its own section by plain name too."""

    holds: Callable[[Mapping[str, Any]], object]
    words: str


@dataclasses.dataclass(frozen=True)
class Rule:
    scope: Scope = Scope.TRAINING
    steps: Step = Step.TRAIN
    low: float = 0
    high: float = 10**9
    choices: Collection[str] = ()
    may_be_empty: bool = False  # Of a list.
    only_if: Condition | None = None  # Otherwise it has no effect.
    changes_results: bool = True  # Or only where things are, and how fast they go.
    # Records from before a setting existed lack it, and mean this value. New records leave it out
    # at that value too, or where `recorded_if` fails, so that equal jobs keep one fingerprint.
    implied: Any = None
    recorded_if: Callable[[Mapping[str, Any]], object] | None = None


class Setting(NamedTuple):
    kind: type  # Of the value, or of each item of a list.
    is_list: bool
    rule: Rule
    default: Any

    def parsed(self, key: str, value: Any) -> Any:
        """The checked value, which may be given as text from a command line."""
        try:
            if self.is_list and isinstance(value, str) and value.startswith(("(", "[")):
                value = ast.literal_eval(value)
            items = [self._item(x) for x in (as_list(value) if self.is_list else [value])]
        except (ValueError, KeyError, SyntaxError, TypeError):
            wanted = f"a list, each item {KINDS[self.kind]}" if self.is_list else KINDS[self.kind]
            raise LreidError(f"{key} must be {wanted}, not {value!r}") from None
        rule = self.rule
        for item in items:
            if rule.choices and item not in rule.choices:
                raise unknown_name(key, item, rule.choices)
            if self.kind in (int, float) and not rule.low <= item <= rule.high:
                raise LreidError(
                    f"{key} must be at least {rule.low:,} and at most {rule.high:,}, not {item}"
                )
        if not (items or rule.may_be_empty) or any(not str(item).strip() for item in items):
            raise LreidError(f"{key} is empty, perhaps from an unset variable; give it a value")
        return items if self.is_list else items[0]

    def _item(self, value: Any) -> Any:
        if self.kind is bool:
            return {"true": True, "1": True, "false": False, "0": False}[str(value).lower()]
        return self.kind(str(value))


def as_list(value: str | Iterable[Any]) -> list[Any]:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return list(value)


def _hints(schema: type) -> dict[str, Any]:
    hints = typing.get_type_hints(schema, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(schema)}


def _inner_prefix(prefix: str, name: str, hint: Any) -> str:
    """A dataclass that names its `section` stands at the top, for several methods to share."""
    return f"{hint.section}." if hasattr(hint, "section") else f"{prefix}{name}."


def declared(defaults: Any, prefix: str = "") -> dict[str, Setting]:
    """The settings of a dataclass, with the values of the instance `defaults`."""
    found: dict[str, Setting] = {}
    for name, hint in _hints(type(defaults)).items():
        value = getattr(defaults, name)
        if dataclasses.is_dataclass(hint):
            found |= declared(value, _inner_prefix(prefix, name, hint))
            continue
        annotated = typing.get_origin(hint) is typing.Annotated
        kind, rule = typing.get_args(hint)[:2] if annotated else (hint, Rule())
        if is_list := typing.get_origin(kind) is tuple:
            kind, value = typing.get_args(kind)[0], list(value)
        if kind not in KINDS:
            raise LreidError(f"{prefix}{name} must be a bool, int, float or str, or a tuple of one")
        found[prefix + name] = Setting(kind, is_list, rule, value)
    return found


def arguments(schema: type, values: Flat, prefix: str = "") -> dict[str, Any]:
    """What makes an instance of the dataclass `schema` with these values."""
    found: dict[str, Any] = {}
    for name, hint in _hints(schema).items():
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            found[name] = hint(**arguments(hint, values, _inner_prefix(prefix, name, hint)))
        else:
            value = values[prefix + name]
            found[name] = tuple(value) if isinstance(value, list) else value
    return found
