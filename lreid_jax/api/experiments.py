"""Running many configs, and comparing what they gave."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from lreid_jax import files, progress, results, settings
from lreid_jax.api import Overrides
from lreid_jax.configs import Variant
from lreid_jax.data.catalog import PathLike
from lreid_jax.errors import Diverged, LreidError, some
from lreid_jax.methods import METHODS
from lreid_jax.reporting.tables import Results

MAX_RUNS = 10_000


def sweep(
    config: str | Path,
    workdir: str | Path,
    *,
    methods: str | Sequence[str] | None = None,
    seeds: str | Sequence[int] | None = None,
    vary: Mapping[str, Sequence[Any]] | Sequence[str] = (),
    overrides: Overrides = None,
) -> list[dict[str, Any]]:
    """Runs each row of the config's table with each method, varied value and seed.

    Finished runs are skipped and others resumed. Returns what `report` returns for them.
    """
    from lreid_jax import lifelong

    workdir, overrides = Path(workdir), dict(overrides or {})
    if (workdir / "run.json").exists():
        raise LreidError(f"{workdir} holds a single run; choose another --workdir")
    grid = dict(vary) if isinstance(vary, Mapping) else settings.take_grid(vary)
    for key, given in (("method", methods), ("seed", seeds)):
        if given is not None:
            grid[key] = list(METHODS) if given == "all" else settings.as_list(given)
    planned = _plan(config, grid, overrides)
    models: dict[str, Path] = {}
    finished, failures = [], []
    for number, (folder, (label, chosen)) in enumerate(planned.items(), start=1):
        progress.say(f"Run {number} of {len(planned)}: {workdir / folder}")
        # The run with the default test settings trains, whatever else the sweep holds.
        training = _training_config(chosen)
        try:
            if (home := _folder(training)) not in models:
                lifelong.run(training, workdir / home)
                models[home] = workdir / home
            if folder != home:
                lifelong.run(chosen, workdir / folder, models[home])
        except Diverged as error:
            failures.append(f"{folder}: {error}")
            progress.say(f"error: {error}")
        else:
            finished.append((label, results.read(workdir / folder)))
    rows = _compare(finished, workdir) if finished else []
    if failures:
        raise LreidError(
            f"{len(failures)} of {len(planned)} runs diverged, and any others are reported in "
            f"{workdir}:\n  " + "\n  ".join(failures)
        )
    return rows


def report(
    runs: PathLike | Iterable[PathLike], *, out: str | Path | None = None
) -> list[dict[str, Any]]:
    """A row for each group of runs that differ only in their seed. `out` gets them as files."""
    found: dict[Path, Results] = {}
    for given in map(Path, [runs] if isinstance(runs, str | os.PathLike) else runs):
        folder = given.parent if given.name == results.FILE else given
        paths = [*folder.glob(results.FILE)] or sorted(folder.glob(f"*/{results.FILE}"))
        if not paths:
            raise LreidError(
                f"{given} holds no finished run; name the --workdir of a run or of a sweep, and "
                "repeat its command if it was interrupted"
            )
        found |= {path.parent.resolve(): results.read(path.parent) for path in paths}
    if not found:
        raise LreidError("no runs to report; name at least one")
    if out is not None and (Path(out) / "run.json").exists() and [Path(out).resolve()] != [*found]:
        raise LreidError(f"{out} holds a run with its own report; choose another --out")
    return _compare([("", run) for run in found.values()], None if out is None else Path(out))


def _plan(
    config: str | Path, grid: Mapping[str, Sequence[Any]], overrides: Mapping[str, Any]
) -> dict[str, tuple[str, ConfigDict]]:
    """Every run's label and checked config, by folder. Seeds go last, so all rows get one first."""
    base, rows = settings.load_config(config, overrides), settings.load_variants(config)
    if both := sorted({*grid} & {*overrides}):
        raise LreidError(f"{some(both)} is both set and varied; leave one out")
    if empty := [key for key, values in grid.items() if not len(values)]:
        raise LreidError(f"there are no values to try for {some(empty)}; name at least one")
    # What the caller chooses takes the place of the table's own choice of it.
    rows = {
        label: row
        for label, row in rows.items()
        if not {*row.overrides} & {*grid, *overrides} and "method" not in grid
    } or {"": Variant({})}
    keys = sorted(grid, key=lambda key: key != "seed")
    cells = list(itertools.islice(itertools.product(*map(grid.get, keys), rows), MAX_RUNS + 1))  # type: ignore[arg-type]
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


def _training_config(config: ConfigDict) -> ConfigDict:
    defaults = settings.load_config()
    return settings.override(config, {key: defaults[key] for key in settings.TEST_ONLY})


def _compare(labelled: Sequence[tuple[str, Results]], out: Path | None) -> list[dict[str, Any]]:
    groups = results.grouped(labelled)
    if out is not None:
        results.write_report(groups, out)
    return [group.summary() for group in groups]
