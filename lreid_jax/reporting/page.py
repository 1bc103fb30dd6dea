"""`report.html`: a run's scores, data, settings and versions on one self-contained page."""

import json
from collections.abc import Mapping
from html import escape
from typing import Any

from lreid_jax.evaluation.scores import AP_RULE
from lreid_jax.reporting.tables import Table, remarks, score_table

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .8rem; border-bottom: 1px solid #ccc; text-align: left }
td { white-space: nowrap }
"""


def _table(title: str, rows: Table) -> str:
    lines = (
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for tag, row in zip(["th", *["td"] * (len(rows) - 1)], rows, strict=True)
    )
    return f"<h2>{title}</h2>\n<div><table>\n" + "\n".join(lines) + "\n</table></div>"


def report_page(results: Mapping[str, Any]) -> str:
    data = [["people / images", "train", "query", "gallery", "fingerprint"]] + [
        [
            name,
            *(f"{x['people']:,} / {x['images']:,}" for x in site["counts"].values()),
            site["fingerprint"],
        ]
        for name, site in results["data"].items()
    ]
    settings = [
        [key, json.dumps(value, ensure_ascii=False)] for key, value in results["settings"].items()
    ]
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>lreid_jax run</title>\n<style>{STYLE}</style>\n<h1>Lifelong "
        "re-identification run</h1>",
        _table("Scores", score_table(results)),
        *(f"<p>{escape(line)}</p>" for line in (*remarks(results), f"AP is the {AP_RULE}.")),
        _table("Data", data),
        _table("Settings", [["setting", "value"], *settings]),
        _table("Versions", [["package", "version"], *map(list, results["versions"].items())]),
    ]
    return "\n".join(parts) + "\n</html>\n"
