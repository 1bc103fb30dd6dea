"""Runs side by side, with the mean and standard deviation over seeds."""

import dataclasses
import json
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from lreid_jax.reporting.tables import Results, Table

Published = Mapping[str, tuple[float, ...]]
Row = dict[str, Any]

METRICS = {"mAP": "mAP", "rank1": "rank-1"}
COLUMNS = {
    **{
        f"{part}_{key}": f"{part} {title}"
        for part in ("seen", "unseen")
        for key, title in METRICS.items()
    },
    "forgetting": "forgetting",
    "training_minutes": "training min",
    "processor_minutes": "processor min",
    "model_mib": "model MiB",
}


def spread(values: Iterable[float | None]) -> dict[str, float | None] | None:
    """The mean and the sample standard deviation, which one value does not have."""
    known = [value for value in values if value is not None]
    if not known:
        return None
    deviation = statistics.stdev(known) if len(known) > 1 else None
    return {"mean": statistics.fmean(known), "std": deviation}


@dataclasses.dataclass(frozen=True)
class Group:
    """Runs that differ only in their seed."""

    label: str
    runs: Sequence[Results]
    published: Published

    def summary(self) -> Row:
        first, values = self.runs[0], [_figures(run) for run in self.runs]
        return {
            "label": self.label,
            "method": first["method"],
            "seeds": [run["settings"]["seed"] for run in self.runs],
            **{column: spread(own[column] for own in values) for column in COLUMNS},
            "unseen_kind": (first["unseen"] or {}).get("kind"),
            "sets": {
                name: {
                    key: spread(run["steps"][-1]["scores"][name][key] for run in self.runs)
                    for key in METRICS
                }
                for name in first["steps"][-1]["scores"]
            },
            "data": _fingerprints(first),
            "published": {
                name: dict(zip(METRICS, x, strict=False)) for name, x in self.published.items()
            },
        }


def _figures(run: Results) -> dict[str, float | None]:
    seconds, size = run.get("seconds", {}), run.get("model_bytes")
    return {
        **{
            f"{part}_{key}": (run[part] or {}).get(key)
            for part in ("seen", "unseen")
            for key in METRICS
        },
        "forgetting": run["forgetting"],
        "training_minutes": seconds.get("wall", 0) / 60 or None,
        "processor_minutes": seconds.get("processor", 0) / 60 or None,
        "model_mib": size and size / 2**20,
    }


def _fingerprints(run: Results) -> dict[str, str]:
    return {name: site["fingerprint"] for name, site in run["data"].items()}


def grouped(
    labelled: Sequence[tuple[str, Results]], published: Callable[[Results], Published]
) -> list[Group]:
    """A run that repeats another's settings, data and seed counts once."""
    found: dict[str, tuple[str, dict[str, Any], dict[int, Results]]] = {}
    for label, run in labelled:
        facts = {key: value for key, value in run["settings"].items() if key != "seed"}
        facts |= {f"data of {name}": value for name, value in _fingerprints(run).items()}
        _, _, by_seed = found.setdefault(json.dumps(facts, sort_keys=True), (label, facts, {}))
        by_seed.setdefault(run["settings"]["seed"], run)
    groups = []
    for label, facts, by_seed in found.values():
        rivals = [other for other_label, other, _ in found.values() if other_label == label]
        changed = [
            f"{key}={','.join(map(str, value)) if isinstance(value, list) else value}"
            for key, value in facts.items()
            if key != "method" and any(other.get(key, value) != value for other in rivals)
        ]
        runs = [by_seed[seed] for seed in sorted(by_seed)]
        groups.append(
            Group(" ".join([label or facts["method"], *changed]), runs, published(runs[0]))
        )
    return groups


def spread_text(value: Mapping[str, Any] | None) -> str:
    if value is None:
        return ""
    return f"{value['mean']:.1f}" + ("" if value["std"] is None else f" ± {value['std']:.1f}")


def published_text(row: Row, name: str) -> str:
    return " / ".join(f"{value:.1f}" for value in row["published"].get(name, {}).values())


def _filled_columns(table: Table) -> Table:
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*columns, strict=True)]


def comparison_table(rows: Sequence[Row]) -> Table:
    header = ["run", "seeds", *COLUMNS.values(), "published seen", "published unseen"]
    body = [
        [
            row["label"],
            str(len(row["seeds"])),
            *(spread_text(row[column]) for column in COLUMNS),
            *(published_text(row, part) for part in ("seen", "unseen")),
        ]
        for row in rows
    ]
    return _filled_columns([header, *body])


def sets_table(rows: Sequence[Row]) -> Table:
    """The last mAP on each test set, and under it any published one."""
    names = list(dict.fromkeys(name for row in rows for name in row["sets"]))
    table = [["mAP", *names]]
    for row in rows:
        table.append(
            [row["label"], *(spread_text(row["sets"].get(x, {}).get("mAP")) for x in names)]
        )
        if any(published := [published_text(row, name).partition(" ")[0] for name in names]):
            table.append([f"{row['label']}, published", *published])
    return table


def numbers_table(rows: Sequence[Row]) -> list[list[str | float | None]]:
    """For programs: a column for each mean and each deviation, unrounded."""
    names = list(dict.fromkeys(name for row in rows for name in row["sets"]))
    titles = [*COLUMNS, *(f"{name} {key}" for name in names for key in METRICS)]
    table: list[list[str | float | None]]
    table = [["run", "seeds", *(title + end for title in titles for end in ("", " std"))]]
    for row in rows:
        values = [row[column] for column in COLUMNS]
        values += [row["sets"].get(name, {}).get(key) for name in names for key in METRICS]
        numbers = [value and value[part] for value in values for part in ("mean", "std")]
        table.append([row["label"], len(row["seeds"]), *numbers])
    return table


def comparison_remarks(rows: Sequence[Row]) -> list[str]:
    lines = ["Scores are in percent; ± is the standard deviation over seeds."]
    if kinds := sorted({row["unseen_kind"] for row in rows if row["unseen_kind"]}):
        lines.append(f"Unseen sets are {' in some rows and '.join(kinds)}.")
    if any(row["published"] for row in rows):
        lines.append("Published figures are the papers' mAP / rank-1 under the same settings.")
    if any(row["data"] != rows[0]["data"] for row in rows):
        lines.append("These rows did not all use the same images and labels.")
    return lines
