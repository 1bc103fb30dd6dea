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
from lreid_jax.errors import Diverged, LreidError, some
from lreid_jax.methods import METHODS
from lreid_jax.reporting.tables import Results

MAX_RUNS, MAX_MATCHED_QUERIES = 10_000, 100
PLACES = ("data_root", "backbone", "inception", "resnet")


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
    from lreid_jax import lifelong, workspace

    workdir, overrides = os.fspath(workdir).rstrip("/") or "/", dict(overrides or {})
    if Path(workdir, "run.json").exists():
        raise LreidError(f"{workdir} holds a single run; choose another --workdir")
    grid = dict(vary) if isinstance(vary, Mapping) else settings.take_grid(vary)
    for key, given in (("method", methods), ("seed", seeds)):
        if given is not None:
            grid[key] = list(METHODS) if given == "all" else settings.as_list(given)
    planned = _plan(config, grid, overrides)
    finished: dict[str, Results] = {}
    failures = []
    for number, (folder, (_, chosen)) in enumerate(planned.items(), start=1):
        progress.say(f"Run {number} of {len(planned)}: {workdir}/{folder}")
        # The run with the default test settings trains, whatever else the sweep holds.
        training = _training_config(chosen)
        try:
            if (home := _folder(training)) not in finished:
                finished[home] = lifelong.run(training, f"{workdir}/{home}")
            if folder != home:
                finished[folder] = lifelong.run(chosen, f"{workdir}/{folder}", f"{workdir}/{home}")
        except Diverged as error:
            failures.append(f"{folder}: {error}")
            progress.say(f"error: {error}")
    groups = results.grouped(
        [(label, finished[x]) for x, (label, _) in planned.items() if x in finished]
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


def report(
    runs: str | Path | Iterable[str | Path],
    *,
    out: str | Path | None = None,
    matches: int = 0,
    overrides: Overrides = None,
) -> list[dict[str, Any]]:
    """A row for each group of runs that differ only in their seed. `out` gets them as files.

    `matches` adds so many queries of each test set to the page, with pictures of their matches.
    `overrides` then say where the data is.
    """
    found: dict[Path, Results] = {}
    for given in map(Path, [runs] if isinstance(runs, str | os.PathLike) else runs):
        files.require_local(given)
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
    if not 0 <= matches <= MAX_MATCHED_QUERIES or (matches and (out is None or len(found) > 1)):
        raise LreidError(
            f"--matches takes up to {MAX_MATCHED_QUERIES} queries, and needs --out and just one run"
        )
    if idle := [key for key in overrides or {} if key not in PLACES]:
        raise LreidError(f"a report cannot change {some(idle)}; it takes only {some(PLACES)}")
    groups = results.grouped([("", run) for run in found.values()])
    if out is not None:
        files.require_writable(Path(out, results.REPORT_FILES[-1]))
        shown = None
        if matches:
            from lreid_jax.deploy.examples import ranked_examples

            ((folder, run),) = found.items()
            config = settings.load_config("default", run["settings"] | dict(overrides or {}))
            shown = ranked_examples(folder / "model", config, run, matches)
        results.write_report(groups, Path(out), shown)
    return [group.summary() for group in groups]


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
