"""Running a grid of methods, settings and seeds."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from lreid_jax import files, lifelong, progress, results, settings, workspace
from lreid_jax.api import Overrides
from lreid_jax.configs import Variant
from lreid_jax.errors import Diverged, LreidError, some
from lreid_jax.methods import METHODS
from lreid_jax.reporting.comparison import Finished
from lreid_jax.reporting.tables import Results

MAX_RUNS = 10_000


def sweep(
    config: str | Path,
    workdir: str | Path,
    *,
    methods: str | Sequence[str] | None = None,
    seeds: str | Sequence[int] | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    overrides: Overrides = None,
) -> list[dict[str, Any]]:
    """Runs each row of the config's table with each method, varied value and seed.

    Finished runs are skipped and others resumed. Returns what `report` returns for them.
    """
    workdir, overrides = os.fspath(workdir).rstrip("/") or "/", dict(overrides or {})
    if Path(workdir, results.RECORD).exists():
        raise LreidError(f"{workdir} holds a single run; choose another --workdir")
    grid = {key: settings.as_list(values) for key, values in (vary or {}).items()}
    for key, given in (("method", methods), ("seed", seeds)):
        if given is not None:
            grid[key] = list(METHODS) if given == "all" else settings.as_list(given)
    if not files.is_url(workdir):
        results.require_room_for_report(Path(workdir))
    loaded, variants = settings.load_table(config)
    base = settings.override(loaded, overrides)
    planned = _plan(base, variants, grid, overrides)
    finished: dict[str, Results] = {}
    failures = []
    for number, (folder, (_, chosen)) in enumerate(planned.items(), start=1):
        progress.say(f"Run {number} of {len(planned)}: {workdir}/{folder}")
        # The run with the config's own test settings trains, whatever else the sweep holds.
        training = settings.override(chosen, {key: base[key] for key in settings.TEST_ONLY})
        try:
            if (home := _folder(training)) not in finished:
                finished[home] = lifelong.run(training, f"{workdir}/{home}")
            if folder != home:
                finished[folder] = lifelong.run(chosen, f"{workdir}/{folder}", f"{workdir}/{home}")
        except Diverged as error:
            failures.append(f"{folder}: {error}")
            progress.say(f"error: {error}")
    groups = results.grouped(
        [Finished(finished[x], x, label) for x, (label, _) in planned.items() if x in finished]
    )
    if groups:
        with workspace.opened(workdir) as space:
            results.write_report(groups, space.folder)
            space.publish()
    if failures:
        raise LreidError(
            f"{len(failures)} of {len(planned)} runs diverged, and any others are reported in "
            f"{workdir}:\n  " + "\n  ".join(failures)
        )
    return [group.summary() for group in groups]


def _plan(
    base: ConfigDict,
    rows: Mapping[str, Variant],
    grid: Mapping[str, Sequence[Any]],
    overrides: Mapping[str, Any],
) -> dict[str, tuple[str, ConfigDict]]:
    """Each run's label and config by folder. All rows get a seed before any gets two."""
    if both := sorted({*grid} & {*overrides}):
        raise LreidError(f"{some(both)} is both set and varied; leave one out")
    if empty := [key for key, values in grid.items() if not len(values)]:
        raise LreidError(f"there are no values to try for {some(empty)}; name at least one")
    decided_by_rows = {"method", *(key for row in rows.values() for key in row.overrides)}
    if rows and (taken := sorted(decided_by_rows & {*grid, *overrides})):
        progress.say(f"The rows of the config's table are left out, since you chose {some(taken)}.")
        rows = {}
    rows = rows or {"": Variant({})}
    keys = sorted(grid, key=lambda key: key != "seed")
    choices: list[Iterable[Any]] = [*(grid[key] for key in keys), rows]
    cells = list(itertools.islice(itertools.product(*choices), MAX_RUNS + 1))
    if len(cells) > MAX_RUNS:
        raise LreidError(f"a sweep may have at most {MAX_RUNS:,} runs; vary less")
    planned: dict[str, tuple[str, ConfigDict]] = {}
    for *values, label in cells:
        chosen = settings.override(
            base, {**rows[label].overrides, **dict(zip(keys, values, strict=True))}
        )
        planned.setdefault(_folder(chosen), (label, chosen))
    used = {key for _, chosen in planned.values() for key in settings.in_effect(chosen)}
    if idle := [key for key in grid if key not in used]:
        raise LreidError(f"{some(idle)} changes no result of these methods; vary another setting")
    return planned


def _folder(config: ConfigDict) -> str:
    """Named by the settings, so that any sweep in the same place finds the runs it shares."""
    return f"{config.method}-seed{config.seed}-{files.fingerprint(settings.in_effect(config))[:8]}"
