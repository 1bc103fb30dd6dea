import json
import shutil
import subprocess
import time

import numpy as np
import pytest
from helpers import (
    MAIN,
    SHORT,
    contents,
    flags,
    on_devices,
    run_process,
    save_noise,
    short,
    tiny,
    untimed,
)

import lreid_jax
from lreid_jax.runtime import files
from lreid_jax.runtime.errors import LreidError
from lreid_jax.training import checkpoints

SEEN = ["drawn_street", "drawn_mall", "drawn_night"]


def results_in(workdir):
    return json.loads((workdir / "results.json").read_text())


def kill_once_saved(command, folder, steps, devices=1):
    process = subprocess.Popen(
        list(map(str, command)), stderr=subprocess.DEVNULL, env=on_devices(devices)
    )
    while checkpoints.saved_steps(folder) < steps:
        assert process.poll() is None
        time.sleep(0.005)
    process.kill()
    process.wait()


@pytest.mark.parametrize("method", ["steady", "adalreid"])
def test_a_run_recognises_its_sites_and_reports(finished, method):
    results = results_in(finished(method))

    last = results["steps"][-1]["scores"]
    assert (
        results["unseen"]["mAP"] == last["drawn_station"]["mAP"]
        and results["unseen"]["kind"] == "averaged"
    )
    assert [last[name]["site"] for name in SEEN] == SEEN
    history = [
        [step["scores"].get(name, {"mAP": 0})["mAP"] for name in SEEN[:2]]
        for step in results["steps"]
    ]
    assert results["forgetting"] == pytest.approx(np.mean(np.max(history[:2], axis=0) - history[2]))
    assert (results["devices"], results["resumed_from"]) == (1, 0) and results["first_loss"] > 0
    assert results["data"]["drawn_mall"]["counts"]["query"] == {"people": 16, "images": 16}
    assert (
        results["data"]["drawn_mall"]["fingerprint"]
        in (finished(method) / "report.html").read_text()
    )


def test_c23_the_same_run_gives_the_same_bytes(finished, tmp_path):
    assert untimed(lreid_jax.run(tiny(), tmp_path)) == untimed(results_in(finished("steady")))
    assert contents(tmp_path / "model") == contents(finished("steady") / "model")


def test_scoring_only_seen_sets_on_the_way_changes_no_figure(finished, tmp_path):
    every, seen = (
        results_in(finished("sft")),
        lreid_jax.run(tiny(method="sft", evaluate="seen"), tmp_path),
    )
    assert [list(step["scores"]) for step in seen["steps"][:2]] == [SEEN[:1], SEEN[:2]]
    assert all(seen[key] == every[key] for key in ("seen", "unseen", "forgetting"))


@pytest.mark.parametrize(
    ("method", "stages"),
    [("adalreid", ["domain_1/prompts", "domain_2/images"]), ("steady", ["domain_2/images"])],
)
def test_c20_a_killed_run_ends_bit_identical(tmp_path, method, stages):
    schedule = {"schedule": "drops", "warmup": 0, "drop_epochs": "2", "rate": 1e-3}
    overrides = (
        short(method) | {"max_steps": 14} | {f"{method}.{k}": v for k, v in schedule.items()}
    )
    command = [
        *MAIN,
        "--config=tiny",
        "--workdir",
        tmp_path / "killed",
        *flags(overrides | {"checkpoint_seconds": 0}),
    ]
    for stage in stages:
        kill_once_saved(
            command, tmp_path / "killed/checkpoints" / stage, 8 if stage.endswith("images") else 2
        )

    resumed, unbroken = (
        lreid_jax.run(tiny(**overrides), tmp_path / name) for name in ("killed", "whole")
    )

    first_domain = 14 + 4 * (method == "adalreid")
    assert 2 * first_domain - 6 <= resumed["resumed_from"] <= 2 * first_domain
    assert untimed(resumed) | {"resumed_from": 0} == untimed(unbroken)
    assert contents(tmp_path / "killed/model") == contents(tmp_path / "whole/model")


def test_c21_a_run_from_two_devices_resumes_on_one(tmp_path):
    command = [
        *MAIN,
        "--config=tiny",
        "--workdir",
        tmp_path / "two",
        *flags(SHORT | {"checkpoint_seconds": 0}),
    ]
    kill_once_saved(command, tmp_path / "two/checkpoints/domain_2/images", 2, devices=2)
    (first_site,) = (tmp_path / "two/model/sites").iterdir()
    saved = first_site.read_bytes()

    resumed, unbroken = (lreid_jax.run(tiny(**SHORT), tmp_path / name) for name in ("two", "one"))

    assert first_site.read_bytes() == saved and resumed["resumed_from"] >= 10
    assert resumed["first_loss"] == pytest.approx(unbroken["first_loss"], abs=1e-5)
    assert resumed["seen"]["mAP"] == pytest.approx(unbroken["seen"]["mAP"], abs=1)


def test_c17_a_diverging_site_leaves_the_earlier_ones_untouched(model, drawn):
    before = contents(model)
    with pytest.raises(
        LreidError, match=r"site new, images stage, step \d+ of 30: the .* is (nan|inf)"
    ):
        lreid_jax.learn(model, drawn / "station", "new", overrides={"steady.rate": 1e30})
    assert contents(model) == before


def test_a_finished_run_prints_its_results_and_refuses_other_settings(finished, tmp_path):
    workdir = shutil.copytree(finished("steady"), tmp_path / "run")
    before = contents(workdir)

    printed = run_process(*MAIN, "--config", "tiny", "--workdir", workdir).stdout

    assert f"{results_in(workdir)['seen']['mAP']:.1f}" in printed and "drawn pedestrians" in printed
    with pytest.raises(LreidError, match="seed: 0 there, 1 here"):
        lreid_jax.run(tiny(seed=1), workdir)
    assert contents(workdir) == before


def test_c23_changed_pixels_are_another_run(drawn, tmp_path):
    site = shutil.copytree(drawn / "street", tmp_path / "site")
    config = tiny(domains=f"<b>a&b</b>={site}", unseen="", max_steps=1)
    lreid_jax.run(config, tmp_path / "run")
    assert (
        "&lt;b&gt;a&amp;b" in (page := (tmp_path / "run/report.html").read_text())
        and "<b>" not in page
    )
    save_noise(next((site / "train").iterdir()))
    with pytest.raises(LreidError, match="the data of <b>a&b</b>"):
        lreid_jax.run(config, tmp_path / "run")


def test_two_runs_cannot_write_one_folder(tmp_path):
    with files.locked(tmp_path), pytest.raises(LreidError, match="another process is writing"):
        lreid_jax.run(tiny(), tmp_path)


@pytest.mark.parametrize(
    ("flag", "cause", "devices"),
    [
        ("--config.sead=1", "did you mean 'seed'", 1),
        ("--config.domains=market150", "did you mean 'market1501'", 1),
        ("--config.domains=market1501", "market1501 is not under", 1),
        ("--config.domains=no/such", "no file or folder no/such", 1),
        ("--config.backbone=nobody/nothing", "cannot get nobody/nothing", 1),
        ("--config.batch_size=16", "batch_size 16 is the total over 3 devices", 3),  # C22
    ],
)
def test_a_fault_is_one_line_and_the_corrected_command_may_follow(
    tmp_path, monkeypatch, flag, cause, devices
):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    done = run_process(*MAIN, "--config=tiny", "--workdir=run", flag, devices=devices, cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and cause in line
    assert files.visible_files(tmp_path / "run") == []


def test_a_prepared_site_trains_to_the_same_model(drawn, tmp_path):
    lreid_jax.prepare(drawn / "mall", tmp_path / "tfds")
    results = [
        lreid_jax.run(tiny(domains=f"mall={site}", unseen="", max_steps=4), tmp_path / name)
        for name, site in (("a", drawn / "mall"), ("b", tmp_path / "tfds"))
    ]
    assert results[0]["steps"] == results[1]["steps"]
    assert contents(tmp_path / "a/model") == contents(tmp_path / "b/model")
