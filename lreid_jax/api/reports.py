"""Comparing finished runs."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lreid_jax.api import Overrides
from lreid_jax.experiments import results
from lreid_jax.experiments.reporting.comparison import Finished
from lreid_jax.experiments.reporting.tables import Results
from lreid_jax.runtime import files
from lreid_jax.runtime.errors import LreidError, some
from lreid_jax.settings.checked import NETWORKS, Settings, implied

MAX_MATCHED_QUERIES = 100
PLACES = ("data_root", *NETWORKS)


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
    out = None if out is None else files.local(out, "--out")
    for place in [runs] if isinstance(runs, str | os.PathLike) else runs:
        given = files.local(place, "a run")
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
    if out is not None and (out / results.RECORD).exists() and [out.resolve()] != [*found]:
        raise LreidError(f"{out} holds a run with its own report; choose another --out")
    if not 0 <= matches <= MAX_MATCHED_QUERIES or (matches and (out is None or len(found) > 1)):
        raise LreidError(
            f"--matches takes up to {MAX_MATCHED_QUERIES} queries, and needs --out and just one run"
        )
    if idle := [key for key in overrides or {} if key not in PLACES or not matches]:
        raise LreidError(
            f"{some(idle)} has no effect on this report; with --matches it takes {some(PLACES)}"
        )
    groups = results.grouped([Finished(run, os.path.relpath(x)) for x, run in found.items()])
    if out is not None:
        results.require_room_for_report(out)
        shown = None
        if matches:
            from lreid_jax.experiments.examples import ranked_examples

            ((folder, run),) = found.items()
            settings = Settings.of(implied(run["method"]) | run["settings"] | dict(overrides or {}))
            shown = ranked_examples(folder / "model", settings, run, matches)
        results.write_report(groups, out, shown)
    return [group.summary() for group in groups]
