"""`results.json`, and the report that is made from it. Reading them needs no JAX."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lreid_jax import files, settings
from lreid_jax.reporting import comparison, tables
from lreid_jax.reporting.page import Examples, report_page
from lreid_jax.reporting.tables import Results

FORMAT = 1
FILE = "results.json"
REPORT_FILES = ("table.md", "table.tex", "table.csv", "report.html")


def read(workdir: Path) -> Results:
    return files.read_versioned_json(workdir / FILE, FORMAT)


def write(workdir: Path, results: Results) -> None:
    """`results.json` comes last, since it marks the run as finished."""
    write_report(grouped([("", results)]), workdir)
    files.write_json(workdir / FILE, results)


def write_report(
    groups: Sequence[comparison.Group], out: Path, examples: Examples | None = None
) -> None:
    rows = [group.summary() for group in groups]
    table = comparison.comparison_table(rows)
    numbers = tables.comma_separated(comparison.numbers_table(rows))
    texts = (
        tables.markdown(table),
        tables.latex(table),
        numbers,
        report_page(groups, examples or {}),
    )
    for name, text in zip(REPORT_FILES, texts, strict=True):
        files.write_bytes(out / name, text.encode(errors="replace"))


def grouped(labelled: Sequence[tuple[str, Results]]) -> list[comparison.Group]:
    return comparison.grouped(labelled, _published)


def _published(results: Mapping[str, Any]) -> comparison.Published:
    """The papers' figures, if this run has the settings of a row of their tables."""
    protocol = _protocol(results["settings"])
    return next((figures for other, figures in _published_rows() if other == protocol), {})


def _protocol(values: settings.Flat) -> settings.Flat:
    return {key: x for key, x in values.items() if key not in ("seed", "evaluate", "precision")}


@functools.cache
def _published_rows() -> list[tuple[settings.Flat, comparison.Published]]:
    return [
        (_protocol(settings.in_effect(settings.load_config(name, row.overrides))), row.published)
        for name in settings.shipped_configs()
        for row in settings.load_variants(name).values()
        if row.published
    ]
