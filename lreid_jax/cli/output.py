"""The commands' results in words."""

from typing import Any

from lreid_jax.experiments.reporting.comparison import comparison_remarks, comparison_table
from lreid_jax.experiments.reporting.tables import aligned, counts_table, rules_of

Result = dict[str, Any]
MAX_LINES = 200
SCORE_TITLES = {
    "mAP": "mAP",
    "rank1": "rank-1",
    "rank5": "rank-5",
    "rank10": "rank-10",
    "mINP": "mINP",
}


def _whose(result: Result) -> str:
    site = "unknown" if result["site"] is None else result["site"]
    return f"Site: {site}. Space: {result['space']}."


def check(result: Result) -> str:
    cameras = (
        f"{result['cameras']} camera(s)" if result["cameras"] else "no cameras, so no camera rule"
    )
    lines = [f"{result['site']}: {result['protocol']}; {cameras}", aligned(counts_table(result))]
    lines += [f"Read as: {result['reading']}."] * bool(result["reading"])
    for kind in ("note", "warning", "error"):
        lines += [f"{kind}: {line}" for line in result[f"{kind}s"][:MAX_LINES]]
    if len(result["errors"]) > MAX_LINES:
        lines.append("... --json lists them all")
    verdict = (
        f"{len(result['errors']):,} problem(s) to fix." if result["errors"] else "Ready to use."
    )
    return "\n".join([*lines, f"Fingerprint {result['fingerprint']}. {verdict}"])


def learn(result: Result) -> str:
    return (
        f"Learned {result['name']} from {result['people']:,} people and "
        f"{result['images']:,} images "
        f"in {result['steps']:,} steps. Space: {result['space']}."
    )


def evaluate(result: Result) -> str:
    table = aligned([list(SCORE_TITLES.values()), [f"{result[key]:.1f}" for key in SCORE_TITLES]])
    lines = [
        table,
        f"{result['queries']:,} queries; {rules_of(result)}.",
        f"AP is the {result['ap_rule']}. {_whose(result)}",
    ]
    if result["trained_labels"]:
        lines.append(
            f"warning: {result['trained_labels']:,} test people have the label of someone whom the "
            "model was trained on at this site. If they are the same people, the score is too high."
        )
    if result["trained_people"] is None:
        lines.append(
            "warning: a site of this model is from before models kept a record of their training "
            "images, so it cannot tell whether these test people were among them."
        )
    return "\n".join(lines)


def comparison(rows: list[Result]) -> str:
    return "\n".join([aligned(comparison_table(rows)), "", *comparison_remarks(rows)])


def embedding_summary(embeddings: Any, out: str) -> Result:
    images, dimensions = embeddings.embeddings.shape
    space = embeddings.space
    return {
        "out": out,
        "images": images,
        "dimensions": dimensions,
        "site": space.site,
        "space": space.fingerprint,
    }


def embed(result: Result) -> str:
    return (
        f"Wrote {result['images']:,} vector(s) of {result['dimensions']} numbers to "
        f"{result['out']}. {_whose(result)}"
    )


def route(result: Result) -> str:
    weights = [[name, f"{weight:.3f}"] for name, weight in result["weights"].items()]
    return f"{_whose(result)}\n{aligned([['adapter', 'weight'], *weights])}"


def gallery(result: Result) -> str:
    changes = [
        f"{result[key]:,} {key}" for key in ("added", "replaced", "removed") if result.get(key)
    ]
    text = ", ".join([*changes, f"{result['entries']:,} in the gallery. {_whose(result)}"])
    return (
        text
        if result["threshold"] is None
        else f"{text} Threshold at this size: {result['threshold']:.3f}."
    )


def search(rows: list[Result]) -> str:
    lines = []
    for row in rows:
        lines += [row["query"]] * (row["rank"] == 1)
        lines.append(f"{row['rank']:>4}  {row['score']:.3f}  {row['match'] or 'no match'}")
    return "\n".join(lines)


def export(result: Result) -> str:
    difference = result.get("largest_difference")
    checked = (
        "" if difference is None else f" It differs from the library by at most {difference:.1e}."
    )
    return f"Exported. {_whose(result)}{checked}"


def sites(rows: list[Result]) -> str:
    table = [
        [row["name"], *(f"{row[key]:,}" for key in ("people", "images", "steps")), row["space"]]
        for row in rows
    ]
    twins = [
        f"{row['name']} cannot be told from {', '.join(row['twins'])}."
        for row in rows
        if row["twins"]
    ]
    return "\n".join([aligned([["site", "people", "images", "steps", "space"], *table]), *twins])
