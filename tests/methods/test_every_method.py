"""The tests that a method passes by being in `METHODS`."""

import dataclasses
import gc
import json
import shutil
import weakref

import numpy as np
import pytest
from helpers import LREID, SHORT, contents, flags, run_process, tiny, untimed

import lreid_jax
from lreid_jax.experiments import results
from lreid_jax.model.model import Model
from lreid_jax.settings.loading import load_settings
from lreid_jax.settings.registry import METHODS
from lreid_jax.store import model_folder
from lreid_jax.training import checkpoints, step

SEEN = ["drawn_street", "drawn_mall", "drawn_night"]
BRIEF = SHORT | {"domains": ",".join(SEEN), "max_steps": 2, "evaluate": "last"}
BRIEF |= {"adalreid.prompts.max_steps": 4, "clipreid.prompts.max_steps": 4}

pytestmark = pytest.mark.parametrize("method", METHODS)


def test_it_learns(finished, method):
    found = results.read(finished(method))

    last = found["steps"][-1]["scores"]
    assert [step["domain"] for step in found["steps"]] == (["joint"] if "joint" in method else SEEN)
    assert found["seen"]["mAP"] == pytest.approx(np.mean([last[name]["mAP"] for name in SEEN]))
    assert found["seen"]["mAP"] > np.mean([found["pretrained"][name]["mAP"] for name in SEEN]) + 5
    assert sum(stages["images"]["steps"] for stages in found["training"].values()) == 90
    assert {path.suffix for path in (finished(method) / "model").rglob("*.*")} <= {
        ".json",
        ".safetensors",
        "",
    }


def test_a_dropped_model_frees_its_weights_at_once(finished, drawn, method):
    model = Model.open(finished(method) / "model")
    weights = [weakref.ref(model.pretrained.weights(x)) for x in model.method.traits.networks]
    gc.disable()
    try:
        lreid_jax.embed(model, drawn / "street/query", site=model.sites[0])
        del model
        assert [reference() for reference in weights] == [None] * len(weights)
    finally:
        gc.enable()


def test_it_resumes_bit_identically_and_its_domains_share_compilations(
    method, tmp_path, monkeypatch
):
    """The run is stopped after every checkpoint and after every domain's entry into the model."""

    def then_stop(function):
        def stopping(*arguments):
            function(*arguments)
            raise KeyboardInterrupt

        return stopping

    config, traces = tiny(**BRIEF, method=method, checkpoint_seconds=0), []
    config.domains = SEEN[:2] if method in ("adalreid", "clipreid") else SEEN
    # JAX runs the step's Python once for each program that it must compile.
    real = step.terms_and_gradients
    monkeypatch.setattr(step, "terms_and_gradients", lambda *x: traces.append(x[0]) or real(*x))
    step._compiled.cache_clear()
    unbroken = lreid_jax.run(config, tmp_path / "whole")
    monkeypatch.setattr(checkpoints, "save", then_stop(checkpoints.save))
    monkeypatch.setattr(model_folder, "commit", then_stop(model_folder.commit))

    for stops in range(100):  # noqa: B007
        try:
            resumed = lreid_jax.run(config, tmp_path / "stopped")
            break
        except KeyboardInterrupt:
            pass

    assert stops == resumed["resumed_from"] + len(resumed["steps"]) >= 7
    assert untimed(resumed) | {"resumed_from": 0} == untimed(unbroken)
    assert contents(tmp_path / "stopped/model") == contents(tmp_path / "whole/model")
    # Two are for prompts and images, or for the steps without and with a teacher.
    assert len(traces) == (1 if method.startswith(("steady", "sft", "joint")) else 2)


@pytest.fixture(scope="module")
def on_eight_devices(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("eight")
    arguments = ["sweep", "--config=tiny", "--workdir", workdir, "--methods=all", *flags(BRIEF)]
    run_process(*LREID, *arguments, devices=8, check=True)
    return {
        run["method"]: run
        for run in (json.loads(x.read_text()) for x in workdir.glob("*/results.json"))
    }


def test_it_agrees_on_one_and_eight_devices(on_eight_devices, method, tmp_path):
    one, eight = lreid_jax.run(tiny(**BRIEF, method=method), tmp_path), on_eight_devices[method]

    assert (one["devices"], eight["devices"]) == (1, 8)
    assert eight["first_loss"] == pytest.approx(one["first_loss"], rel=1e-5)
    for site, stages in one["training"].items():
        losses = eight["training"][site]["images"]["curves"]["loss"]
        assert losses == pytest.approx(stages["images"]["curves"]["loss"], rel=0.02)
    assert eight["seen"]["mAP"] == pytest.approx(one["seen"]["mAP"], abs=1)


def test_it_is_a_frozen_value(method):
    learner = load_settings("tiny").changed({"method": method}).learner
    assert {learner} == {load_settings("tiny").changed({"method": method}).learner}
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(learner, dataclasses.fields(learner)[0].name, None)


def test_its_model_folder_serves_the_commands(lreid, finished, drawn, method, tmp_path):
    model = shutil.copytree(finished(method) / "model", tmp_path / "model")
    recorded = results.read(finished(method))["steps"][-1]["scores"]["drawn_night"]

    assert lreid("evaluate", model, "drawn_night")["mAP"] == pytest.approx(recorded["mAP"])
    lreid("index", model, drawn / "night/gallery", "--gallery", tmp_path / "gallery")
    image = min((drawn / "night/gallery").iterdir())
    (best,) = lreid("search", model, image, "--gallery", tmp_path / "gallery", "--top", 1)
    assert best["match"] == str(image) and best["score"] == pytest.approx(1, abs=1e-4)
