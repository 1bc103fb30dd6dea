"""Comparing finished runs."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lreid_jax import files, results, settings
from lreid_jax.api import Overrides
from lreid_jax.errors import LreidError, some
from lreid_jax.reporting.comparison import Finished
from lreid_jax.reporting.tables import Results

MAX_MATCHED_QUERIES = 100
PLACES = ("data_root", "backbone", "inception", "resnet")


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
    if (
        out is not None
        and (Path(out) / results.RECORD).exists()
        and [Path(out).resolve()] != [*found]
    ):
        raise LreidError(f"{out} holds a run with its own report; choose another --out")
    if not 0 <= matches <= MAX_MATCHED_QUERIES or (matches and (out is None or len(found) > 1)):
        raise LreidError(
            f"--matches takes up to {MAX_MATCHED_QUERIES} queries, and needs --out and just one run"
        )
    if idle := [key for key in overrides or {} if key not in PLACES]:
        raise LreidError(f"a report cannot change {some(idle)}; it takes only {some(PLACES)}")
    groups = results.grouped([Finished(run, os.path.relpath(x)) for x, run in found.items()])
    if out is not None:
        results.require_room_for_report(Path(out))
        shown = None
        if matches:
            from lreid_jax.deploy.examples import ranked_examples

            ((folder, run),) = found.items()
            config = settings.load_config("default", run["settings"] | dict(overrides or {}))
            shown = ranked_examples(folder / "model", config, run, matches)
        results.write_report(groups, Path(out), shown)
    return [group.summary() for group in groups]
