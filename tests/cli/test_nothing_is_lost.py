"""No command deletes or replaces what the user did not name for it, and faults end cleanly."""

import os
import resource
import shutil
import subprocess
import sys
from importlib import metadata

import numpy as np
import pytest
from helpers import LREID, contents, killed_after, run_process, save_noise, unprivileged

import lreid_jax
from lreid_jax.runtime.errors import LreidError


@pytest.fixture
def home(model, drawn, tmp_path, monkeypatch):
    """The working folder, with `model`, the images `d`, their gallery `g` and a query `q.png`."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(min(shutil.copytree(drawn / "street/query", tmp_path / "d").iterdir()), "q.png")
    lreid_jax.index(model, "d", "g")
    return tmp_path


EMPTY = """
unindex _ --gallery g; unindex d --gallery _; check _; draw _; sites _; remove _ x --yes; report _
learn _ d --name x; learn model _ --name x; learn model d --name x --config _; prepare d --out _
embed model _ --out a.npz; embed model d --out _; embed model d --out a.npz --like _
index model _ --gallery g; index model d --gallery _; search model d --gallery g --picture _
export model --site drawn_mall --format onnx --out _; sweep --config tiny --workdir _
check d --config.data_root _; evaluate model d --config.backbone _; report d --out _
"""


def test_c27_no_command_takes_an_empty_path_for_the_working_folder(home, lreid):
    before = contents(home)
    for command in EMPTY.strip().replace("\n", ";").split(";"):
        with pytest.raises(LreidError, match="is empty, perhaps from an unset variable"):
            lreid(*("" if word == "_" else word for word in command.split()))
    with pytest.raises(LreidError, match="is empty"):
        lreid_jax.run(lreid_jax.load_config("tiny"), "")
    assert contents(home) == before


def test_c29_no_output_replaces_an_input_or_a_file_that_is_not_its_own(home, lreid):
    (home / "e.onnx.json").write_text('{"mine": 1}')
    np.savez("mine.npz", x=1), save_noise("photo.png"), lreid_jax.embed("model", "d", out="d.npz")
    before, export = contents(home), "export model --site drawn_mall --format stablehlo --out"
    for command in (
        f"{export} model/model",
        f"{export} g/gallery",
        f"{export} e.onnx",
        "search model q.png --gallery g --picture q.png",
        "search model q.png --gallery g --picture photo.png",
        "embed model d --out mine.npz",
        "embed model q.png --out d.npz --like ./d.npz",
    ):
        with pytest.raises(LreidError, match=r"already exists|is an input"):
            lreid(*command.split())
    assert contents(home) == before

    for _ in range(2):  # Its own earlier outputs may go.
        lreid_jax.search("model", "q.png", "g", picture="matches.png")
        lreid_jax.embed("model", "d", out="d.npz")
        lreid_jax.export("model", "drawn_mall", "onnx", "own")
        os.remove("own")


@pytest.mark.parametrize("format", ["onnx", "transformers"])
def test_c30_a_killed_export_leaves_no_draft_after_the_next(model, tmp_path, format):
    out = tmp_path / "out"
    assert not killed_after(2, lambda: lreid_jax.export(model, "drawn_mall", format, out / "a"))
    assert any(out.glob(".*"))
    lreid_jax.export(model, "drawn_mall", "transformers", out / "b")
    assert [path.name for path in out.iterdir()] == ["b"]


def test_c33_learn_needs_a_writable_model_but_no_writable_parent(model, drawn, tmp_path):
    command = *unprivileged(), *LREID, "learn", model, drawn / "station", "--name=x"
    model.chmod(0o555)
    refused = run_process(*command)
    assert refused.returncode == 1 and refused.stderr.startswith("error: cannot write the file")

    model.chmod(0o755), tmp_path.chmod(0o555)
    run_process(*command, "--config.max_steps=1", check=True)
    assert lreid_jax.sites(model)[-1]["name"] == "x" and not (model / ".learning").exists()


def test_c33_a_full_disk_is_named_and_nothing_follows(home, drawn):
    """A limit on the size of files stands in for it, in one process for all the commands."""
    commands = [
        "embed model d --out a.npz",
        f"index model {drawn}/street/gallery --gallery g",
        "export model --site drawn_mall --format transformers --out e",
        f"learn model {drawn}/station --name x --config.max_steps=1",
    ]
    code = (
        "import resource, jax; from lreid_jax.cli.commands import *\n"
        "jax.config.update('jax_persistent_cache_min_compile_time_secs', 1e9)\n"
        f"resource.setrlimit({resource.RLIMIT_FSIZE}, (5000, 5000))\n"
        f"print([run_process(lambda: dispatch(x.split())) for x in {commands}])"
    )
    before = contents(home)

    done = run_process(sys.executable, "-B", "-c", code)

    lines = [x for x in done.stderr.splitlines() if x and not x.startswith(("Learning", "x:"))]
    assert done.stdout == "[1, 1, 1, 1]\n" and len(lines) == 4, done.stderr
    assert all("cannot write" in x and "disk space" in x and "None" not in x for x in lines)
    assert before.items() <= contents(home).items() and not any(home.glob(".*"))


def test_c50_a_closed_pipe_ends_quietly_and_any_name_is_printed(home):
    shutil.copy("q.png", os.fsdecode(b"caf\xe9.png"))
    lreid_jax.index("model", os.fsdecode(b"caf\xe9.png"), "g")
    command = [*LREID, "search", "model", "q.png", "--gallery", "g"]
    strict = os.environ | {"PYTHONIOENCODING": "utf-8:strict"}
    assert b"/caf\\udce9.png" in subprocess.check_output(command, env=strict)

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_c50_the_version_is_printed():
    assert run_process(*LREID, "--version").stdout == f"lreid {metadata.version('lreid_jax')}\n"


def test_c51_python_takes_what_the_manual_shows(home):
    code = "import lreid_jax; lreid_jax.allocator.reuse_freed_memory()"
    run_process(sys.executable, "-c", code, check=True)
    first, second, third, *_ = sorted((home / "d").iterdir())
    names, vectors, _ = lreid_jax.embed("model", [third, str(first)], site="drawn_street")
    whole = lreid_jax.embed("model", "d", site="drawn_street").embeddings
    assert names == [str(third), str(first)]
    np.testing.assert_allclose(vectors, whole[[2, 0]], atol=1e-5)
    assert [lreid_jax.unindex(x, "g")["removed"] for x in (first, f"d/{second.name}")] == [1, 1]
