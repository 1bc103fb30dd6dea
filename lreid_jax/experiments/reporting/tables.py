"""Results as tables of text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

Results = dict[str, Any]  # What `results.json` holds.
Table = list[list[str]]

DRAWN_REMARK = "These pedestrians are drawn, so their scores prove nothing about real cameras."
LATEX_SPELLINGS = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # At the start of a row, these would be read as arguments of the line break before.
    "[": "{[}",
    "*": "{*}",
}


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """The first column to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    )


def markdown(rows: Table) -> str:
    lines = [[re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", cell) for cell in row] for row in rows]
    lines.insert(1, ["---", *["---:"] * (len(rows[0]) - 1)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def latex(rows: Table) -> str:
    """A `tabular` that needs no package."""
    spellings = str.maketrans(LATEX_SPELLINGS)
    header, *body = (" & ".join(x.translate(spellings) for x in row) + r" \\" for row in rows)
    begin = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def comma_separated(rows: Sequence[Sequence[str | float | None]]) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{x}" if isinstance(x, str) and x.lstrip().startswith(tuple("=+-@")) else x for x in row]
        for row in rows
    )
    return text.getvalue()


def has_drawn_people(results: Mapping[str, Any]) -> bool:
    return any("drawn pedestrians" in data["protocol"] for data in results["data"].values())


def has_random_weights(results: Mapping[str, Any]) -> bool:
    settings = results["settings"]
    network = settings.get("cnn.network", "resnet") if "cnn.rate" in settings else "backbone"
    return bool(settings[network] == "random")


def marked(name: str, results: Mapping[str, Any]) -> str:
    """A test set's name, which says so if no domain of the run came from it."""
    return f"{name} (unseen)" if name in (results["unseen"] or {}).get("sets", ()) else name


def _cell(score: Mapping[str, Any] | None) -> str:
    return f"{score['mAP']:.1f} / {score['rank1']:.1f}" if score else ""


def score_table(results: Mapping[str, Any]) -> Table:
    """A row for each test set and a column for each step."""
    columns = {
        "random weights" if has_random_weights(results) else "pretrained": results["pretrained"]
    }
    columns |= {f"after {step['domain']}": step["scores"] for step in results["steps"]}
    columns = {title: scores for title, scores in columns.items() if scores}
    unseen = results["unseen"] or {"kind": ""}
    rows = [["mAP / rank-1", *columns]]
    for name in results["steps"][-1]["scores"]:
        rows.append(
            [marked(name, results), *(_cell(scores.get(name)) for scores in columns.values())]
        )
    for label, key in (("seen, averaged", "seen"), (f"unseen, {unseen['kind']}", "unseen")):
        if results[key]:
            rows.append([label, *[""] * (len(columns) - 1), _cell(results[key])])
    return rows


def remarks(results: Mapping[str, Any]) -> list[str]:
    """The lifelong metrics, and how each score was made."""
    names = ("forgetting", "backward_transfer", "forward_transfer")
    values = [
        f"{name.replace('_', ' ')} {results[name]:.1f}"
        for name in names
        if results[name] is not None
    ]
    lines = [f"Method {results['method']}" + (f"; in mAP, {', '.join(values)}." if values else ".")]
    lines += [DRAWN_REMARK] * has_drawn_people(results)
    sets_by_rule: dict[str, list[str]] = {}
    for name, score in results["steps"][-1]["scores"].items():
        sets_by_rule.setdefault(rules_of(score), []).append(name)
    return lines + [f"{', '.join(names)}: {rules}." for rules, names in sets_by_rule.items()]


def rules_of(score: Mapping[str, Any]) -> str:
    rules = [score["protocol"], f"camera rule {'on' if score['camera_rule'] else 'off'}"]
    extras = {
        "reranked": "re-ranked",
        "mirrored": "with mirror images",
        "cameras_centred": "cameras centred",
    }
    rules += [words for key, words in extras.items() if score[key]]
    if score["skipped"]:
        rules.append(
            f"{score['skipped']:,} of {score['queries']:,} queries skipped, having no match"
        )
    return "; ".join(rules)


def results_text(results: Mapping[str, Any]) -> str:
    return "\n".join([aligned(score_table(results)), "", *remarks(results)])


def counts_table(summary: Mapping[str, Any]) -> Table:
    """People and images in each part of a checked site, beside the official numbers."""
    keys = list(summary["counts"]["train"])
    return [["", *(key.replace("_", " ") for key in keys)]] + [
        [part, *("varies" if count[key] is None else f"{count[key]:,}" for key in keys)]
        for part, count in summary["counts"].items()
    ]
