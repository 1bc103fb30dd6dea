"""Running a grid of methods, settings and seeds."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lreid_jax.experiments import lifelong, results, workspace
from lreid_jax.experiments.reporting.comparison import Finished, Group
from lreid_jax.experiments.reporting.tables import Results
from lreid_jax.runtime import files, progress
from lreid_jax.runtime.errors import Diverged, LreidError, some
from lreid_jax.settings.checked import Settings, all_settings
from lreid_jax.settings.loading import Variant

MAX_RUNS = 10_000

Grid = Mapping[str, Sequence[Any]]


def sweep(
    base: Settings, rows: Mapping[str, Variant], grid: Grid, given: Iterable[str], workdir: str
) -> list[Group]:
    """`given` are the settings of `base` that the user changed."""
    if Path(workdir, results.RECORD).exists():
        raise LreidError(f"{workdir} holds a single run; choose another --workdir")
    if not files.is_url(workdir):
        results.require_room_for_report(files.local(workdir, "--workdir"))
    planned = _plan(base, rows, grid, [*given])
    finished: dict[str, Results] = {}
    failures = []
    for number, (folder, (_, chosen)) in enumerate(planned.items(), start=1):
        progress.say(f"Run {number} of {len(planned)}: {workdir}/{folder}")
        # The run with the config's own test settings trains, whatever else the sweep holds.
        training = chosen.changed(base.test_only())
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
        with workspace.opened(workdir) as work:
            results.write_report(groups, work.folder)
            work.publish()
    if failures:
        raise LreidError(
            f"{len(failures)} of {len(planned)} runs diverged, and any others are reported in "
            f"{workdir}:\n  " + "\n  ".join(failures)
        )
    return groups


def _plan(
    base: Settings, rows: Mapping[str, Variant], grid: Grid, overrides: Sequence[str]
) -> dict[str, tuple[str, Settings]]:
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
    planned: dict[str, tuple[str, Settings]] = {}
    for *values, label in cells:
        chosen = base.changed({**rows[label].overrides, **dict(zip(keys, values, strict=True))})
        planned.setdefault(_folder(chosen), (label, chosen))
    runs = [chosen for _, chosen in planned.values()]
    for key in (*grid, *overrides):
        unused = all(chosen.why_unused(key) for chosen in runs)
        if key in grid and (unused or not all_settings()[key].rule.changes_results):
            raise LreidError(f"{key} changes no result of these methods; vary another setting")
        if unused:
            runs[0].require_used([key])
    return planned


def _folder(settings: Settings) -> str:
    """Named by the settings, so that any sweep in the same place finds the runs it shares."""
    return f"{settings.method}-seed{settings.seed}-{files.fingerprint(settings.in_effect())[:8]}"
