"""`results.json`, and the report that is made from it. Reading them needs no JAX."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lreid_jax import files, settings
from lreid_jax.errors import LreidError
from lreid_jax.reporting import comparison, tables
from lreid_jax.reporting.comparison import Finished
from lreid_jax.reporting.page import TITLE, Examples, report_page
from lreid_jax.reporting.tables import Results

FORMAT = 1
FILE, RECORD = "results.json", "run.json"  # Of a finished run, and of any.
REPORT_FILES = ("report.html", "table.md", "table.tex", "table.csv")


def read(workdir: Path) -> Results:
    return files.read_versioned_json(workdir / FILE, FORMAT)


def write(workdir: Path, results: Results) -> None:
    """`results.json` comes last, since it marks the run as finished."""
    write_report(grouped([Finished(results, workdir.name)]), workdir)
    files.write_json(workdir / FILE, results)


def require_room_for_report(out: Path) -> None:
    """A report may replace an earlier one, but none of the user's own files."""
    page = out / REPORT_FILES[0]
    files.require_writable(page)
    taken = [name for name in REPORT_FILES if (out / name).exists()]
    if taken and not (page.is_file() and TITLE.encode() in page.read_bytes()):
        raise LreidError(f"{out} already holds another {taken[0]}; choose another folder")


def write_report(
    groups: Sequence[comparison.Group], out: Path, examples: Examples | None = None
) -> None:
    rows = [group.summary() for group in groups]
    table = comparison.comparison_table(rows)
    numbers = tables.comma_separated(comparison.numbers_table(rows))
    texts = (
        report_page(groups, examples or {}),
        tables.markdown(table),
        tables.latex(table),
        numbers,
    )
    for name, text in zip(REPORT_FILES, texts, strict=True):
        files.write_bytes(out / name, text.encode(errors="replace"))


def grouped(runs: Sequence[Finished]) -> list[comparison.Group]:
    return comparison.grouped(runs, _published)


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
