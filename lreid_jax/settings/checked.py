"""A config as typed, checked values, and what can be asked about them."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from lreid_jax.runtime.errors import LreidError, unknown_name
from lreid_jax.settings.general import General
from lreid_jax.settings.registry import METHODS, method_class
from lreid_jax.settings.schema import Flat, Scope, Setting, Step, arguments, declared

if TYPE_CHECKING:
    from lreid_jax.methods.protocol import Method

NETWORKS = ("backbone", "inception", "resnet")
EVERY_STEP = ~Step(0)


@functools.cache
def _declared_by(schema: type, prefix: str) -> dict[str, Setting]:
    return declared(schema(), prefix)


def settings_of(*methods: str) -> dict[str, Setting]:
    """The general settings and these methods' own."""
    found = dict(_declared_by(General, ""))
    for name in methods:
        found |= _declared_by(method_class(name), f"{name}.")
    return found


def all_settings() -> dict[str, Setting]:
    return settings_of(*METHODS)


def implied(method: str) -> Flat:
    """What a stored record of settings means by leaving one out."""
    rules = {key: x.rule for key, x in settings_of(*{method} & {*METHODS}).items()}
    return {key: rule.implied for key, rule in rules.items() if rule.implied is not None}


def differences(stored: Flat, given: Flat) -> list[str]:
    return [
        f"{k}: {stored[k]!r} there, {given[k]!r} here"
        for k in stored
        if k in given and stored[k] != given[k]
    ]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(General):
    learner: "Method"  # The one that `method` names, with its own settings.
    values: Flat  # Every method's too.

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Settings":
        """From dotted names, with defaults for the rest. Values may be text as typed in a flag."""
        known = all_settings()
        values = {key: setting.default for key, setting in known.items()}
        if (name := str(given.get("method", General.method))) not in METHODS:
            own = "for a method of your own, pass its file with --plugin"
            raise LreidError(f"{unknown_name('method', name, METHODS)} ({own})")
        for key, value in given.items():
            if key not in known:
                raise unknown_name("setting", key, known)
            values[key] = known[key].parsed(key, value)
        method = method_class(name)
        learner = method(**arguments(method, values, f"{name}."))
        return cls(**arguments(General, values), learner=learner, values=values)

    def __post_init__(self) -> None:
        if self.batch_size % self.instances or self.batch_size < 2 * self.instances:
            raise LreidError(
                f"batch_size {self.batch_size} must be a multiple of instances {self.instances}, "
                "and hold at least two people"
            )
        if not self.epochs and not self.min_steps:
            raise LreidError("epochs and min_steps are both 0, so nothing would train; raise one")

    def changed(self, overrides: Mapping[str, Any] | None) -> "Settings":
        return self.of({**self.values, **overrides}) if overrides else self

    def in_effect(self, *scopes: Scope) -> Flat:
        """The record of all that can change a result, or of what has one of these scopes."""
        record = {}
        for key, (*_, rule, _) in settings_of(self.method).items():
            value = self.values[key]
            recorded = rule.recorded_if(self.values) if rule.recorded_if else value != rule.implied
            if rule.changes_results and recorded and rule.scope in (scopes or Scope):
                record[key] = value
        return record

    def fixed(self) -> Flat:
        """What a model cannot change after its first site."""
        own = settings_of(self.method)
        return {key: self.values[key] for key in own if own[key].rule.scope is Scope.MODEL}

    def test_only(self) -> Flat:
        """What changes scores but not what is learned, so that one model serves all its values."""
        return {
            key: self.values[key]
            for key, x in all_settings().items()
            if x.rule.scope is Scope.CALL and x.rule.steps in Step.ROUTE | Step.SCORE
        }

    def why_unused(self, key: str, steps: Step = EVERY_STEP) -> str | None:
        """Why a setting would have no effect on work that consists of `steps`."""
        traits, setting = self.learner.traits, settings_of(self.method).get(key)
        unused = (*(x for x in NETWORKS if x not in traits.networks), *traits.ignores)
        if setting is None or key.startswith(unused):
            return f"with the method {self.method}" + (
                f", whose weights are set by {traits.networks[0]}" if key in NETWORKS else ""
            )
        rule = setting.rule
        # A model's own settings are compared with it wherever it is opened.
        if not steps & (Step.LOAD if rule.scope is Scope.MODEL else rule.steps):
            return "on this call"
        section = key.rpartition(".")[0] + "."
        own = {name.removeprefix(section): value for name, value in self.values.items()}
        if rule.only_if and not rule.only_if.holds(self.values | own):
            return rule.only_if.words
        return None

    def require_used(self, given: Iterable[str] | None, steps: Step = EVERY_STEP) -> "Settings":
        for key in given or ():
            if cause := self.why_unused(key, steps):
                raise LreidError(f"the setting {key} has no effect {cause}; leave it out")
        return self
