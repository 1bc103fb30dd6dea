"""Runs side by side, with the mean and standard deviation over seeds."""

import collections
import dataclasses
import json
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from lreid_jax.experiments.reporting.tables import (
    DRAWN_REMARK,
    Results,
    Table,
    has_drawn_people,
    has_random_weights,
)
from lreid_jax.runtime.errors import some

Published = Mapping[str, tuple[float, ...]]
Row = dict[str, Any]

MOST_SETTINGS_IN_LABEL = 3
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
            "unseen_sets": (first["unseen"] or {}).get("sets", []),
            "drawn_people": has_drawn_people(first),
            "random_weights": has_random_weights(first),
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


class Finished(NamedTuple):
    results: Results
    folder: str
    label: str = ""  # Of its row in a config's table.


def grouped(runs: Sequence[Finished], published: Callable[[Results], Published]) -> list[Group]:
    """A run that repeats another's settings, data and seed counts once."""
    found: dict[str, dict[int, Finished]] = {}
    for run in runs:
        by_seed = found.setdefault(json.dumps(_facts(run.results), sort_keys=True), {})
        by_seed.setdefault(run.results["settings"]["seed"], run)
    members = [[by_seed[seed] for seed in sorted(by_seed)] for by_seed in found.values()]
    values: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
    keys: dict[str, set[str]] = collections.defaultdict(set)
    for first, *_ in members:
        keys[first.results["method"]] |= _facts(first.results).keys()
    for first, *_ in members:
        # A record leaves some settings out at one value, which is then a difference too.
        facts = _facts(first.results)
        for key in keys[first.results["method"]]:
            values[first.label, key].add(facts.get(key, "left out"))

    def label(run: Finished) -> str:
        changed = [
            f"{key}={value}"
            for key, value in _facts(run.results).items()
            if key != "method" and len(values[run.label, key]) > 1
        ]
        detail = changed if len(changed) <= MOST_SETTINGS_IN_LABEL else [f"in {run.folder}"]
        return " ".join([run.label or run.results["method"], *detail])

    return [
        Group(label(own[0]), [run.results for run in own], published(own[0].results))
        for own in members
    ]


def _facts(run: Results) -> dict[str, str]:
    """All but the seed that can make two runs differ."""
    return {
        key: ",".join(map(str, value)) if isinstance(value, list) else str(value)
        for key, value in run["settings"].items()
        if key != "seed"
    } | {f"data of {name}": value for name, value in _fingerprints(run).items()}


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
    unseen = {name for row in rows for name in row["unseen_sets"]}
    table = [["mAP", *(f"{name} (unseen)" if name in unseen else name for name in names)]]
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
    if any(row["drawn_people"] for row in rows):
        lines.append(DRAWN_REMARK)
    if random := [row["label"] for row in rows if row["random_weights"]]:
        lines.append(f"Started from random weights, not pretrained ones: {some(random)}.")
    if any(row["published"] for row in rows):
        lines.append("Published figures are the papers' mAP / rank-1 under the same settings.")
    if any(row["data"] != rows[0]["data"] for row in rows):
        lines.append("These rows did not all use the same images and labels.")
    return lines
