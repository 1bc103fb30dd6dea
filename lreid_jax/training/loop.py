"""The training loop of every stage of every method."""

import collections
import dataclasses
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

from lreid_jax.data.loading import prefetch
from lreid_jax.runtime import devices, hosts, progress, termination
from lreid_jax.runtime.errors import Diverged
from lreid_jax.training import checkpoints
from lreid_jax.training.checkpoints import Curves
from lreid_jax.training.step import TOTAL, WATCHED, Batch, Objective, optimiser, take_step

# Losses are read this many steps late, so that an accelerator never waits for the host.
STEPS_IN_FLIGHT = 2


@dataclasses.dataclass(frozen=True)
class Stage:
    name: str
    objective: Objective
    params: dict[str, PyTree]  # The starting values, by group.
    rates: dict[str, Float[np.ndarray, "steps"]]  # For each group.
    weight_decay: float
    # Gives the frozen arrays and the batch of each step. A finished stage never calls it.
    inputs: Callable[[], tuple[PyTree, Callable[[int], Batch]]]
    running: PyTree = None  # The starting means and variances of any batch norms.

    @property
    def steps(self) -> int:
        return len(next(iter(self.rates.values())))

    def first_state(self) -> PyTree:
        adam = optimiser(self.weight_decay).init(self.params)
        return {"params": self.params, "adam": adam, "running": self.running}

    def rates_at(self, step: int) -> dict[str, np.float32]:
        return {group: np.float32(rates[step]) for group, rates in self.rates.items()}


class Trained(NamedTuple):
    params: dict[str, PyTree]
    running: PyTree
    curves: Curves


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Runs one site's stages, each from its last checkpoint."""

    site: str
    folder: Path
    checkpoint_seconds: float
    on_save: Callable[[str, Curves], None] = lambda stage, curves: None

    def saved_steps(self) -> int:
        return sum(map(checkpoints.saved_steps, self.folder.glob("*")))

    def train(self, stage: Stage) -> Trained:
        folder, state = self.folder / stage.name, stage.first_state()
        curves: Curves = {}
        if start := checkpoints.saved_steps(folder):
            state, curves = checkpoints.restore(folder, start, state)
        if start < stage.steps:
            state = self._advance(stage, start, state, curves)
        return Trained(jax.device_get(state["params"]), jax.device_get(state["running"]), curves)

    def _advance(self, stage: Stage, start: int, state: PyTree, curves: Curves) -> PyTree:
        """Takes the remaining steps, and adds them to `curves`."""
        frozen, batch_at = stage.inputs()
        # Through the host, because the step overwrites the arrays it is given.
        state, frozen = devices.replicate((jax.tree.map(np.array, state), frozen))
        label = f"{self.site}: {stage.name}"
        batches = progress.bar(
            prefetch(batch_at, start, stage.steps), label, stage.steps, "step", start
        )
        unread: collections.deque[tuple[int, dict[str, Array], Array]] = collections.deque()
        # A CPU gains nothing from that, and each step in flight holds its own scratch memory.
        in_flight = 0 if jax.default_backend() == "cpu" else STEPS_IN_FLIGHT
        saved_at, last = time.monotonic(), stage.steps - 1

        def read_all_but(count: int) -> None:
            nonlocal last
            while len(unread) > count:
                done, terms, stop = unread.popleft()
                for name, value in self._finite(stage, done, terms).items():
                    curves.setdefault(curve_title(name), []).append(value)
                batches.set_postfix_str(f"loss {curves[TOTAL][-1]:.3f}", refresh=False)
                if stop:  # By then every host has read this, however far it looks ahead.
                    last = min(last, done + in_flight)

        with batches, termination.postponed() as asked:
            for step, batch in enumerate(batches, start):
                rates = stage.rates_at(step)
                state, terms, stop = take_step(
                    stage.objective, stage.weight_decay, state, frozen, batch, rates, asked.is_set()
                )
                unread.append((step, terms, stop))
                read_all_but(in_flight)
                if step == last or time.monotonic() - saved_at >= self.checkpoint_seconds:
                    read_all_but(0)
                    if hosts.is_writer():
                        checkpoints.save(self.folder / stage.name, step + 1, state, curves)
                        self.on_save(stage.name, curves)
                    saved_at = time.monotonic()
                if step == last < stage.steps - 1:
                    progress.say(
                        f"{label}: stopped and saved after step {step + 1}; the same "
                        "command goes on."
                    )
                    raise termination.Terminated
        return state

    def _finite(self, stage: Stage, step: int, terms: dict[str, Array]) -> dict[str, float]:
        values = {name: float(value) for name, value in jax.device_get(terms).items()}
        # A single term says more about the cause than their sum or its gradient.
        for name in sorted(values, key=lambda name: name == TOTAL or name.startswith(WATCHED)):
            if not math.isfinite(values[name]):
                raise Diverged(
                    f"site {self.site}, {stage.name} stage, step {step + 1} of {stage.steps}: the "
                    f"{curve_title(name)} is {values[name]}. Earlier sites and the last checkpoint "
                    "are untouched; if it happens again, train with a lower rate"
                )
        return values


def curve_title(name: str) -> str:
    plain = name == TOTAL or name.startswith(WATCHED)
    return name.removeprefix(WATCHED) if plain else f"{name} loss"
