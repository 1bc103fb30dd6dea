import json
import shutil
import sys
from pathlib import Path

import numpy as np
import plain
import pytest
from helpers import LREID, contents, run_process, save_noise, unit, write_tree
from PIL import Image

import lreid_jax
from lreid_jax.cli.commands import COMMANDS, dispatch
from lreid_jax.evaluation.ranking import Labels
from lreid_jax.runtime.errors import LreidError
from lreid_jax.training import checkpoints


def labels_in(names):
    fields = [Path(name).stem.split("_") for name in names]
    return Labels(np.array([int(x[0]) for x in fields]), np.array([int(x[1][1:]) for x in fields]))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_and_a_function(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        dispatch([name, "--help"])
    assert f"usage: lreid {name}" in capsys.readouterr().out and callable(getattr(lreid_jax, name))


def test_every_command_prints_words(drawn, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for command, expected in {
        "draw data --config.drawn_people=12": "data/street",
        "check data/street": "Ready to use",
        "prepare data/street --out tfds": "Ready to use",
        "learn m data/street --name street --config tiny": "Learned street from 12 people",
        "evaluate m data/street --rerank": "camera rule on; re-ranked",
        "embed m data/street/query --out q.npz": "Wrote 12 vector(s)",
        "route m data/night": "Site: unknown",
        "index m data/street/gallery --gallery g": "60 added",
        "calibrate m data/street --gallery g --false-accept 0.1": "Threshold",
        "search m data/street/gallery --gallery g --top 1": "   1  1.000  ",
        "unindex data/street/gallery --gallery g": "60 removed",
        "export m --site street --format transformers --out e": "Exported",
        "sites m": "street      12      72",
        "remove m street --yes": "Removed",
        "sweep --config tiny --workdir s --config.max_steps=1": "seen mAP",
        "report s": "standard deviation",
    }.items():
        assert dispatch(command.split()) == 0
        assert expected in capsys.readouterr().out


def test_check_needs_no_jax_and_its_status_tells_the_verdict(drawn, tmp_path):
    code = (
        f"import sys, lreid_jax; lreid_jax.check({str(drawn / 'mall')!r}); print('jax' in "
        "sys.modules)"
    )
    assert run_process(sys.executable, "-c", code).stdout == "False\n"
    done = run_process(*LREID, "check", write_tree(tmp_path, ["odd.png"]), "--json")
    assert done.returncode == 1 and "odd.png" in json.loads(done.stdout)["errors"][0]


def test_evaluate_equals_the_plain_loop_over_embedded_files(lreid, model, drawn, tmp_path):
    lreid("embed", model, drawn / "night/gallery", "--out", tmp_path / "g.npz")
    lreid(
        "embed",
        model,
        drawn / "night/query",
        "--out",
        tmp_path / "q.npz",
        "--like",
        tmp_path / "g.npz",
    )
    query, gallery = (np.load(tmp_path / name) for name in ("q.npz", "g.npz"))

    scores = lreid("evaluate", model, drawn / "night")

    expected = plain.ranking(
        -query["embeddings"] @ gallery["embeddings"].T,
        labels_in(query["names"]),
        labels_in(gallery["names"]),
    )
    assert (scores["mAP"], scores["rank5"], scores["mINP"]) == pytest.approx(
        100 * np.mean([expected[:, 0], expected[:, 1] <= 5, expected[:, 2]], axis=1)
    )
    assert (scores["queries"], scores["skipped"], scores["site"]) == (16, 0, "drawn_night")
    assert scores["space"] == query["space"] == gallery["space"]
    assert query["names"].tolist() == sorted(map(str, (drawn / "night/query").iterdir()))
    np.testing.assert_allclose(np.linalg.norm(query["embeddings"], axis=1), 1, atol=1e-6)


def test_one_call_has_one_mixture_whatever_the_batch_size(lreid, finished, drawn, tmp_path):
    for size in (3, 32):
        lreid(
            "embed",
            finished("adalreid") / "model",
            drawn / "mall/query",
            "--out",
            tmp_path / f"{size}.npz",
            "--batch-size",
            size,
        )
    first, second = np.load(tmp_path / "3.npz"), np.load(tmp_path / "32.npz")
    assert first["space"] == second["space"]
    np.testing.assert_allclose(first["embeddings"], second["embeddings"], atol=1e-5)


def test_c6_grey_gives_one_embedding_in_every_mode(model, tmp_path):
    grey = Image.open(save_noise(tmp_path / "noise.png", size=(64, 128))).convert("L")
    (tmp_path / "modes").mkdir()
    for mode in ("L", "RGB", "RGBA"):
        grey.convert(mode).save(tmp_path / "modes" / f"{mode}.png")
    vectors = lreid_jax.embed(model, tmp_path / "modes").embeddings
    np.testing.assert_allclose(vectors[1:], vectors[[0, 0]], atol=1e-5)


def test_c8_c10_three_people_without_cameras_just_work(lreid, drawn, tmp_path, capsys):
    site = write_tree(
        tmp_path / "few",
        [f"{person}/{shot}.png" for person in ("a", "b", "c") for shot in range(4)],
    )
    assert (
        lreid_jax.learn(tmp_path / "m", site, "few", config="tiny", overrides={"batch_size": 64})[
            "steps"
        ]
        == 30
    )
    assert "batches of 3 people x 4 images, not 16 x 4" in capsys.readouterr().err
    with pytest.raises(LreidError, match="at least 4 people"):
        lreid_jax.evaluate(tmp_path / "m", site)
    write_tree(site, ["d/1.png", "d/2.png", "e/1.png", "e/2.png"])
    assert lreid("evaluate", tmp_path / "m", site)["camera_rule"] is False
    assert (
        lreid("evaluate", tmp_path / "m", drawn / "mall", "--config.camera_rule=false")[
            "camera_rule"
        ]
        is False
    )


def test_c24_a_model_carries_its_geometry(lreid, drawn, tmp_path):
    geometry = [
        "--config.height=44",
        "--config.width=26",
        "--config.stride=6",
        "--config.max_steps=1",
    ]
    lreid(
        "learn",
        tmp_path / "m",
        drawn / "mall/gallery",
        "--name",
        "mall",
        "--config",
        "tiny",
        *geometry,
    )

    assert lreid("evaluate", tmp_path / "m", drawn / "street")["queries"] == 16
    assert len(lreid_jax.Model.open(tmp_path / "m").pretrained.params["positions"]) == 1 + 7 * 4
    with pytest.raises(LreidError, match="stride: 6 there, 8 here"):
        lreid("evaluate", tmp_path / "m", drawn / "street", "--config.stride=8")


def test_an_interrupted_learn_changes_nothing_and_resumes(
    model, drawn, tmp_path, monkeypatch, capsys
):
    unbroken, before, save = (
        shutil.copytree(model, tmp_path / "unbroken"),
        contents(model),
        checkpoints.save,
    )

    def interrupting(folder, step, *state):
        save(folder, step, *state)
        if step == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "save", interrupting)
        lreid_jax.learn(model, drawn / "station", "../=new", overrides={"checkpoint_seconds": 0})
    assert contents(model) == before

    for folder in (model, unbroken):
        lreid_jax.learn(folder, drawn / "station", "../=new")
    assert "Resuming from step 3" in capsys.readouterr().err
    assert contents(model) == contents(unbroken)
    assert sorted(tmp_path.iterdir()) == [model, unbroken]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("learn {m} {d}/mall --name drawn_mall", "already learned"),
        (
            "learn {m} {d}/mall --name x --method adalreid",
            "method: 'steady' there, 'adalreid' here",
        ),
        ("learn {m} {d}/mall --name x --config default", "height: 32 there, 256 here"),
        ("learn {d} {d}/mall --name x --config tiny", "no model in .* holds other files"),
        ("evaluate {d} {d}/mall", "there is no model"),
        ("evaluate {m} {d}/mall --site drawn_mal", "did you mean 'drawn_mall'"),
        ("embed {m} {d}/mall --out {m}/model.json", r"\.npz file"),
        ("embed {m} {d}/mall --out {m}/model.json/x.npz", "cannot write"),
        ("embed {m} {d}/mall --out x.npz --like {m}/model.json", "not written by `lreid embed`"),
        ("embed {m} {d}/absent --out x.npz", "no file or folder"),
        ("index {m} {d}/mall --gallery {m}", "no gallery in .* holds other files"),
        ("search {m} {d}/mall --gallery {d}/absent", "no gallery"),
        ("calibrate {m} {d}/mall --gallery g --false-accept 5", "between 0 and 1"),
        ("export {m} --site drawn_mall --format onx --out x", "did you mean 'onnx'"),
        ("export {m} --site drawn_mall --format onnx --out {m}/model.json", "already exists"),
        ("remove {m} nowhere --yes", "unknown site"),
    ],
)
def test_a_refused_command_names_the_cause_and_changes_nothing(
    lreid, model, drawn, arguments, cause
):
    before = contents(model.parent)
    with pytest.raises(LreidError, match=cause):
        lreid(*(word.format(m=model, d=drawn) for word in arguments.split()))
    assert contents(model.parent) == before


def test_a_damaged_or_later_model_is_refused(model, drawn):
    for path in (model / "sites").iterdir():
        path.write_bytes(path.read_bytes()[:-4] + b"oops")
    with pytest.raises(LreidError, match="missing or damaged"):
        lreid_jax.embed(model, drawn / "mall/query")
    (model / "model.json").write_text('{"format": 99}')
    with pytest.raises(LreidError, match="upgrade"):
        lreid_jax.sites(model)


def test_a_gallery_is_extended_and_searched_in_its_own_space(lreid, model, drawn, tmp_path):
    gallery, picture = ["--gallery", tmp_path / "gallery"], tmp_path / "matches.png"
    first = lreid("index", model, drawn / "mall/gallery", *gallery)
    night = "index", model, drawn / "night/query", *gallery, "--site", "drawn_mall"
    assert lreid(*night) == first | {
        "added": 16,
        "entries": 96,
    }
    assert lreid(*night)["replaced"] == 16
    with pytest.raises(LreidError, match="belongs to the site 'drawn_mall'"):
        lreid("index", model, drawn / "night/query", *gallery, "--site", "drawn_night")

    rows = lreid("search", model, drawn / "night/query", *gallery, "--top", 3, "--picture", picture)

    assert [row["rank"] for row in rows] == [1, 2, 3] * 16
    assert all(
        row["match"] == row["query"] and row["score"] == pytest.approx(1, abs=1e-5)
        for row in rows[::3]
    )
    assert Image.open(picture).height > 16 * 128
    assert lreid("unindex", drawn / "night", *gallery)["entries"] == 80


def test_c26_a_calibrated_gallery_says_no_match_and_belongs_to_one_model(
    lreid, model, finished, drawn, tmp_path
):
    gallery = ["--gallery", tmp_path / "gallery"]
    lreid("index", model, drawn / "mall/query", *gallery)
    threshold = lreid("calibrate", model, drawn / "mall", *gallery, "--false-accept", 0.1)[
        "threshold"
    ]

    rows = lreid("search", model, drawn / "mall/train", *gallery, "--top", 1)

    assert all((row["match"] is None) == (row["score"] < threshold) for row in rows)
    assert np.mean([row["match"] is None for row in rows]) > 0.6
    assert lreid("index", model, drawn / "mall/gallery", *gallery)["threshold"] > threshold
    with pytest.raises(LreidError, match="has other weights"):
        lreid("search", finished("adalreid") / "model", drawn / "mall/train", *gallery)


def test_test_time_extras_equal_their_definitions(model, drawn, tmp_path):
    site = shutil.copytree(
        drawn / "mall", tmp_path / "mall", ignore=shutil.ignore_patterns("train")
    )
    names, vectors, _ = lreid_jax.embed(model, site, site="drawn_mall")
    for name in names:
        Image.open(name).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(name)
    cameras, query = labels_in(names).cameras, np.array(["/query/" in name for name in names])
    changed = {
        "mirror": vectors + lreid_jax.embed(model, site, site="drawn_mall").embeddings,
        "centre_cameras": vectors - [vectors[cameras == camera].mean(axis=0) for camera in cameras],
    }
    for setting, x in changed.items():
        sides = (labels_in(np.array(names)[rows]) for rows in (query, ~query))
        expected = 100 * plain.ranking(-unit(x[query]) @ unit(x[~query]).T, *sides)[:, 0].mean()
        scores = lreid_jax.evaluate(model, drawn / "mall", overrides={setting: True})
        assert scores["mAP"] == pytest.approx(expected, abs=0.01)
