"""The properties of the package's shape that the import rules do not cover."""

import importlib
import inspect
import json
import pkgutil
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import LREID, run_process

import lreid_jax
from lreid_jax.backbones import lora
from lreid_jax.experiments import results
from lreid_jax.training import losses


def test_embedding_and_searching_import_no_optimiser_and_no_trainer(model, drawn, tmp_path):
    code = f"""
import sys, lreid_jax
model, crops = {str(model)!r}, {str(drawn / "mall/query")!r}
lreid_jax.embed(model, crops), lreid_jax.index(model, crops, "g")
lreid_jax.search(model, crops, "g")
print([x for x in sys.modules if x.startswith(("optax", "orbax", "lreid_jax.training"))])
"""
    assert run_process(sys.executable, "-c", code, cwd=tmp_path).stdout == "[]\n"


def test_no_class_is_more_than_two_deep():
    depths = {}
    for found in pkgutil.walk_packages(lreid_jax.__path__, "lreid_jax."):
        for _, kind in inspect.getmembers(importlib.import_module(found.name), inspect.isclass):
            depths[kind] = sum(x.__module__.startswith("lreid_jax") for x in kind.__mro__)
    assert max(depths.values()) == 2


def test_shapes_in_signatures_are_checked():
    with pytest.raises(TypeError, match="labels"):
        losses.triplet(np.ones((4, 3), np.float32), np.zeros(5, int))
    with pytest.raises(TypeError, match="weights"):
        lora.combine({}, np.ones(3))


def follow_the_manual(section, folder):
    """Saves the section's Python under the name that it gives, and runs its commands."""
    page = (Path(__file__).parents[1] / "docs/extending.md").read_text()
    text = page.split(f"## {section}\n")[1].split("\n## ")[0]
    name, source, commands = re.search(
        r"(?s)`(\w+\.py)`:.*?python\n(.*?)```.*?sh\n(.*?)```", text
    ).groups()
    (folder / name).write_text(source)
    for program, *arguments in map(shlex.split, commands.replace("\\\n", "").splitlines()):
        command = LREID if program == "lreid" else [sys.executable]
        done = run_process(*command, *arguments, cwd=folder)
        assert done.returncode == 0, done.stderr


def test_the_manuals_new_method_takes_one_file(tmp_path):
    follow_the_manual("A method", tmp_path)

    runs = {
        x["settings"]["anchored.weight"]: x
        for x in map(results.read, tmp_path.glob("runs/*/anchored-*"))
    }
    anchor = runs[10]["training"]["drawn_mall"]["images"]["curves"]["anchor loss"]
    assert anchor[0] == pytest.approx(0, abs=1e-5) and anchor[-1] > 1e-3 and runs[1] != runs[10]
    assert runs[10]["seen"]["mAP"] > np.mean([x["mAP"] for x in runs[10]["pretrained"].values()])
    with pytest.raises(lreid_jax.LreidError, match="pass its file with --plugin"):
        lreid_jax.sites(next(tmp_path.glob("runs/*/anchored-*/model")))


def test_the_manuals_new_backbone_takes_one_file(tmp_path):
    follow_the_manual("A backbone", tmp_path)

    run = results.read(tmp_path / "runs/stripes")
    losses = run["training"]["drawn_street"]["images"]["curves"]["loss"]
    assert np.mean(losses[-5:]) < 0.8 * losses[0]
    assert json.loads((tmp_path / "stripes.onnx.json").read_text())["dimensions"] == 128
    with pytest.raises(lreid_jax.LreidError, match="backbone stripes with --plugin"):
        lreid_jax.evaluate(tmp_path / "runs/stripes/model", "drawn_mall")
