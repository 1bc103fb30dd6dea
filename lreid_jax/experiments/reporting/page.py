"""`report.html`: the scores, curves, data and settings of runs, on one self-contained page."""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from statistics import fmean
from typing import NamedTuple

from lreid_jax.evaluation.scores import AP_RULE
from lreid_jax.experiments.reporting import comparison
from lreid_jax.experiments.reporting.comparison import Group
from lreid_jax.experiments.reporting.plots import Line, line_chart, shaded_matrix
from lreid_jax.experiments.reporting.tables import Results, Table, marked, remarks, score_table

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.6rem } p, h2, h3, summary, figcaption { overflow-wrap: anywhere }
summary { font-size: 1.2rem; font-weight: 600; cursor: pointer; margin-top: 1rem }
.wide { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .6rem; border-bottom: 1px solid #ccc; text-align: right }
th:first-child, td:first-child, .words th, .words td { text-align: left }
td { white-space: nowrap } .words td { white-space: normal; overflow-wrap: anywhere }
.charts { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(18rem, 1fr)) }
figure { margin: 0 } figcaption { font-weight: 600 }
.legend { margin: 0; font-size: .85rem } .legend span { display: inline-block; margin-right: .6rem }
.ranked { display: flex; gap: 4px; font-size: .8rem; text-align: center; color: white }
.ranked img { display: block } .ranked div { padding: 3px }
.query { background: #555; margin-right: 8px } .right { background: #007a59 }
.wrong { background: #b84a00 }
"""
TITLE = "<title>lreid_jax report</title>"
FLAT = 0.005  # A mixture that varies less from block to block is told by the matrix alone.
SITES_LEARNED = "domains learned"


class Picture(NamedTuple):
    png: bytes
    verdict: str  # "query", "right" or "wrong".


# For each test set, rows of a query and its nearest gallery images.
Examples = Mapping[str, Sequence[Sequence[Picture]]]


def report_page(groups: Sequence[Group], examples: Examples) -> str:
    rows = [group.summary() for group in groups]
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"{TITLE}\n<style>{STYLE}</style>",
        "<h1>Lifelong re-identification</h1>",
        _table(comparison.comparison_table(rows)),
        *_paragraphs([" ".join([*comparison.comparison_remarks(rows), f"AP is the {AP_RULE}."])]),
        _table(comparison.sets_table(rows)),
        _charts(
            line_chart(
                "Forgetting: mAP on the first domain",
                SITES_LEARNED,
                {x.label: _history(x.runs, [x.runs[0]["steps"][0]["domain"]]) for x in groups},
            ),
            line_chart(
                "Generalisation: mAP on unseen sets",
                SITES_LEARNED,
                {x.label: _history(x.runs, _unseen(x.runs[0])) for x in groups},
            ),
        ),
    ]
    for group in groups:
        run = group.runs[0]
        title = escape(f"{group.label}, seed {run['settings']['seed']}")
        parts += [f"<details{' open' * (len(groups) == 1)}><summary>{title}</summary>"]
        parts += [*_details(run), "</details>"]
    for name, lines in examples.items():
        parts.append(f"<h3>Ranked matches in {escape(name)}</h3>")
        parts += [
            f'<div class="wide ranked">{"".join(map(_picture, line))}</div>' for line in lines
        ]
    return "\n".join(parts) + "\n</html>\n"


def _picture(picture: Picture) -> str:
    source = f"data:image/png;base64,{base64.b64encode(picture.png).decode()}"
    return f'<div class="{picture.verdict}"><img alt="" src="{source}">{picture.verdict}</div>'


def _details(run: Results) -> Iterator[str]:
    yield _table(score_table(run))
    yield from _paragraphs(remarks(run))
    last = run["steps"][-1]["scores"]
    by_set = {marked(name, run): _history([run], [name]) for name in last}
    yield _charts(line_chart("mAP on each set", SITES_LEARNED, by_set), *_training_charts(run))
    yield from _mixtures(run)
    data = [["people / images", "train", "query", "gallery", "fingerprint"]] + [
        [
            name,
            *(f"{x['people']:,} / {x['images']:,}" for x in site["counts"].values()),
            site["fingerprint"],
        ]
        for name, site in run["data"].items()
    ]
    settings = [[key, json.dumps(x, ensure_ascii=False)] for key, x in run["settings"].items()]
    yield "<h3>Data</h3>" + _table(data)
    yield "<h3>Settings</h3>" + _table([["setting", "value"], *settings], "words")
    versions = [["package", "version"], *map(list, run["versions"].items())]
    yield "<h3>Versions</h3>" + _table(versions, "words")


def _training_charts(run: Results) -> Iterator[str]:
    charts: dict[str, dict[str, Line]] = {}
    training = run.get("training", {})
    for site, stages in training.items():
        for stage, record in stages.items():
            for name, values in record["curves"].items():
                stride = record["steps"] / len(values)
                line = [(stride * count, value) for count, value in enumerate(values, start=1)]
                charts.setdefault(f"{stage.capitalize()}: {name}", dict.fromkeys(training, ()))[
                    site
                ] = line
    return (line_chart(title, "step", lines) for title, lines in charts.items())


def _mixtures(run: Results) -> Iterator[str]:
    """Methods with one network have no adapters to weigh."""
    mixtures = {marked(name, run): x["mixture"] for name, x in run["steps"][-1]["scores"].items()}
    sites = [step["domain"] for step in run["steps"]]
    if not any(len(weights) > 1 for mixture in mixtures.values() for weights in mixture.values()):
        return
    yield "<h3>Domain similarity</h3><p>Each adapter's weight in the last block.</p>"
    yield shaded_matrix(
        "test set",
        sites,
        {name: [own.get(site, [0])[-1] for site in sites] for name, own in mixtures.items()},
    )
    yield _charts(
        *(
            line_chart(
                f"Mixture for {name}",
                "block",
                {site: list(enumerate(own.get(site, ()), start=1)) for site in sites},
            )
            for name, own in mixtures.items()
            if any(max(weights) - min(weights) > FLAT for weights in own.values())
        )
    )


def _unseen(run: Results) -> list[str]:
    return run["unseen"]["sets"] if run["unseen"] else []


def _history(runs: Sequence[Results], names: Sequence[str]) -> Line:
    """The mean mAP over runs and sets, after each step at which they were all scored."""
    steps = zip(*(run["steps"] for run in runs), strict=True)
    # Joint training learns all domains in its one step.
    first = len(runs[0]["data"]) - len(_unseen(runs[0])) - len(runs[0]["steps"]) + 1
    return [
        (count, fmean(step["scores"][name]["mAP"] for step in same for name in names))
        for count, same in enumerate(steps, start=first)
        if names and {*names} <= {*same[0]["scores"]}
    ]


def _paragraphs(lines: Iterable[str]) -> list[str]:
    return [f"<p>{escape(line)}</p>" for line in lines]


def _charts(*charts: str) -> str:
    return f'<div class="charts">{"".join(charts)}</div>'


def _table(rows: Table, style: str = "") -> str:
    lines = (
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for tag, row in zip(["th", *["td"] * (len(rows) - 1)], rows, strict=True)
    )
    return f'<div class="wide {style}"><table>\n' + "\n".join(lines) + "\n</table></div>"
