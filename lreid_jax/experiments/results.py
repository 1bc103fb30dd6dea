"""`results.json`, and the report that is made from it. Reading them needs no JAX."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lreid_jax.experiments.reporting import comparison, tables
from lreid_jax.experiments.reporting.comparison import Finished
from lreid_jax.experiments.reporting.page import TITLE, Examples, report_page
from lreid_jax.experiments.reporting.tables import Results
from lreid_jax.runtime import files, records
from lreid_jax.runtime.errors import Damaged, LreidError
from lreid_jax.settings.loading import load_table, shipped_configs
from lreid_jax.settings.schema import Flat

FORMAT = 1
FILE, RECORD = "results.json", "run.json"  # Of a finished run, and of any.
CHECKSUM = "results_checksum"
KEYS = {"method", "settings", "data", "steps", "seen", "unseen", "forgetting"}
REPORT_FILES = ("report.html", "table.md", "table.tex", "table.csv")


def read(workdir: Path) -> Results:
    """The checksum is in the run's record, so that `results.json` holds only the results."""
    found = records.read(workdir / FILE, FORMAT)
    record = records.read(workdir / RECORD, FORMAT) if (workdir / RECORD).exists() else {}
    if record.get(CHECKSUM) not in (None, files.fingerprint(found)) or not found.keys() >= KEYS:
        raise Damaged(
            workdir / FILE, "delete it and repeat the run's command, which writes it anew"
        )
    return found


def write(workdir: Path, record: Results, results: Results) -> None:
    """`results.json` comes last, since it marks the run as finished."""
    write_report(grouped([Finished(results, workdir.name)]), workdir)
    records.write(workdir / RECORD, record | {CHECKSUM: files.fingerprint(results)})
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


def _protocol(values: Flat) -> Flat:
    return {key: x for key, x in values.items() if key not in ("seed", "evaluate", "precision")}


@functools.cache
def _published_rows() -> list[tuple[Flat, comparison.Published]]:
    return [
        (_protocol(base.changed(row.overrides).in_effect()), row.published)
        for base, rows in map(load_table, shipped_configs())
        for row in rows.values()
        if row.published
    ]
