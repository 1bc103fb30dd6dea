import csv
import json

import numpy as np
import pytest
from helpers import SHORT, contents, flags, tiny

import lreid_jax
from lreid_jax.cli.flags import take_grid
from lreid_jax.data import orders
from lreid_jax.data.benchmarks import BENCHMARKS
from lreid_jax.experiments import lifelong, results
from lreid_jax.runtime.errors import LreidError
from lreid_jax.settings.loading import load_settings, load_table, shipped_configs

BRIEF = SHORT | {"max_steps": 2}
TABLES = [name for name in shipped_configs() if load_table(name)[1]]
SHRUNK = BRIEF | {
    **dict.fromkeys(("backbone", "inception", "resnet"), "random"),
    **{
        key: tiny()[key]
        for key in ("precision", "drawn_people", "height", "width", "stride", "pad", "batch_size")
    },
    **{
        f"adalreid.selector.{key}": tiny().adalreid.selector[key]
        for key in ("image_size", "statistics_images", "probe_images")
    },
    "adalreid.prompts.batch_size": 16,
    "clipreid.prompts.batch_size": 16,
    "adalreid.prompts.max_steps": 4,
    "clipreid.prompts.max_steps": 4,
    "steady.recognition.block": 1,
    "subset.only": "",
    "evaluate": "last",
}


def shrunk_for(method):
    """A sweep refuses the settings of other methods."""
    settings = load_settings().changed({"method": method})
    return {key: value for key, value in SHRUNK.items() if not settings.why_unused(key)}


@pytest.mark.parametrize("name", TABLES)
def test_every_row_of_a_table_is_valid_distinct_and_on_known_data(name):
    rows = [load_settings(name).changed(row.overrides) for row in load_table(name)[1].values()]
    assert len({json.dumps(row.in_effect()) for row in rows}) == len(rows)
    assert {*orders.expand([*rows[0].domains, *rows[0].unseen])} <= {*BENCHMARKS, *orders.CRL_STEPS}


@pytest.mark.parametrize("name", shipped_configs())
def test_every_config_runs_when_shrunk(name, tmp_path):
    """Of a table, its last row: the first is mostly what other configs have too."""
    last = [{}, *(row.overrides for row in load_table(name)[1].values())][-1]
    for_scores = {k: x for k, x in last.items() if k in ("test_probe", "aka.fused_scores")}
    run = lreid_jax.run(lreid_jax.load_config(name, {**last, **SHRUNK}), tmp_path)
    assert sum(stages["images"]["steps"] for stages in run["training"].values()) == 4
    # Chance is below 12 mAP, with 5 matches among 80 images. Even random features see colours.
    scores = run["steps"][-1]["scores"]
    assert list(scores) == ["drawn_street", "drawn_mall"] and 14 < run["seen"]["mAP"] < 90
    again = lreid_jax.evaluate(tmp_path / "model", "drawn_mall", overrides=for_scores)
    assert again["mAP"] == pytest.approx(scores["drawn_mall"]["mAP"])


def test_a_sweep_reports_mean_and_deviation_and_skips_what_is_finished(
    lreid, tmp_path, monkeypatch
):
    command = [
        "sweep",
        "--config=tiny",
        "--workdir",
        tmp_path,
        *flags(BRIEF),
        "--methods=sft,steady",
    ]
    command += ["--vary", "cnn.rate=0.01,0.001"]
    lreid(*command, "--seeds=0")
    first = {folder: contents(folder) for folder in tmp_path.glob("*seed0*")}
    learned, learn = [], lifelong._Run._learn
    monkeypatch.setattr(
        lifelong._Run, "_learn", lambda run, i: learned.append(run.settings.seed) or learn(run, i)
    )

    rows = lreid(*command, "--seeds=0,1")

    assert learned == [1] * 6 and first == {folder: contents(folder) for folder in first}
    assert [row["label"] for row in rows] == ["sft cnn.rate=0.01", "steady", "sft cnn.rate=0.001"]
    scores = [results.read(folder)["seen"]["mAP"] for folder in tmp_path.glob("steady-*")]
    assert rows[1]["seeds"] == [0, 1] and scores[0] != scores[1]
    assert rows[1]["seen_mAP"] == pytest.approx(
        {"mean": np.mean(scores), "std": np.std(scores, ddof=1)}
    )
    written = list(csv.DictReader((tmp_path / "table.csv").open()))
    assert float(written[1]["seen_mAP std"]) == rows[1]["seen_mAP"]["std"]
    assert sorted(map(json.dumps, lreid("report", tmp_path, *first))) == sorted(
        map(json.dumps, rows)
    )


def test_probe_sizes_share_one_trained_model(tmp_path):
    rows = lreid_jax.sweep("adalreid_probe", tmp_path, overrides=shrunk_for("adalreid"))

    assert [row["label"] for row in rows] == list(load_table("adalreid_probe")[1])
    (model,) = tmp_path.glob("*/model")
    runs = {
        run["settings"]["test_probe"]: run
        for run in (results.read(x.parent) for x in tmp_path.glob("*/results.json"))
    }
    whole, two = (runs[size]["steps"][-1]["scores"]["drawn_mall"] for size in (0, 2))
    assert whole["mixture"] != two["mixture"]
    assert lreid_jax.evaluate(model, "drawn_mall", overrides={"test_probe": 2})["mAP"] == two["mAP"]


def test_a_config_file_can_have_rows_and_a_diverging_one_stops_no_other(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from lreid_jax.configs import Variant\nfrom lreid_jax.configs.tiny import get_config\n"
        'VARIANTS = {"wild": Variant({"steady.rate": 1e30}), "../calm": Variant({})}'
    )
    with pytest.raises(LreidError, match="1 of 2 runs diverged"):
        lreid_jax.sweep(tmp_path / "mine.py", tmp_path / "runs", overrides=SHORT)
    assert "| ../calm |" in (tmp_path / "runs/table.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--methods=steady,lfw"], "unknown method 'lfw'"),
        (["--seeds=0,x"], "whole number"),
        (["--seeds="], "no values to try for seed"),
        (["--vary=steady.rat=1"], "did you mean 'steady.rate'"),
        (["--vary=steady.rate"], "needs values"),
        (["--vary=steady.rate=1,-1"], "at least 0"),
        (["--vary=cnn.rate=1,2"], "cnn.rate changes no result"),
        (["--config.adalreid.rate=1"], "adalreid.rate has no effect with the method steady"),
        (["--seeds=1,2", "--config.seed=3"], "both set and varied"),
        (
            [
                f"--vary={key}={','.join(map(str, range(1, 30)))}"
                for key in ("pad", "epochs", "seed")
            ],
            "at most 10,000",
        ),
    ],
)
def test_a_wrong_sweep_is_refused_before_any_run(lreid, tmp_path, arguments, cause):
    with pytest.raises(LreidError, match=cause):
        lreid("sweep", "--config=tiny", "--workdir", tmp_path / "runs", *arguments)
    assert not (tmp_path / "runs").exists()


def test_each_flag_of_a_list_is_one_value():
    grid = take_grid(["steady.lora.targets=q,v", "steady.lora.targets=k", "pad=1, 2"])
    assert grid == {"steady.lora.targets": ["q,v", "k"], "pad": ["1", "2"]}


def test_choosing_what_a_table_varies_leaves_its_labels_out(tmp_path):
    (row,) = lreid_jax.sweep(
        "adalreid_order1", tmp_path, overrides=shrunk_for("clipreid") | {"method": "clipreid"}
    )
    assert row["label"] == "clipreid"
