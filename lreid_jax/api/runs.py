"""Lifelong runs, singly and in sweeps."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from lreid_jax.api import Overrides
from lreid_jax.experiments import lifelong, sweeps
from lreid_jax.experiments.reporting.tables import Results
from lreid_jax.runtime import files
from lreid_jax.settings.loading import load_settings, load_table
from lreid_jax.settings.registry import METHODS
from lreid_jax.settings.schema import as_list


def run(config: ConfigDict, workdir: str | Path) -> Results:
    """Runs or resumes `config` in `workdir`, and returns what `results.json` holds."""
    return lifelong.run(load_settings(config), files.named(workdir, "--workdir"))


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
    place = files.named(workdir, "--workdir").rstrip("/") or "/"
    base, rows = load_table(config)
    grid = {key: as_list(values) for key, values in (vary or {}).items()}
    for key, given in (("method", methods), ("seed", seeds)):
        if given is not None:
            grid[key] = list(METHODS) if given == "all" else as_list(given)
    groups = sweeps.sweep(base.changed(overrides), rows, grid, overrides or {}, place)
    return [group.summary() for group in groups]
