"""What commit b68b5ce stored opens with the answers that it gave, and goes on working."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import LREID, contents, run_process, tiny, unprivileged

import lreid_jax
from lreid_jax.backbones.pretrained import NETWORKS
from lreid_jax.backbones.vit_weights import draw_clip
from lreid_jax.runtime.errors import LreidError

HOME = "/tmp/released"  # Where `write.py` ran.
RUN = {"domains": "drawn_street,drawn_mall", "unseen": "drawn_station", "max_steps": 6}
METHODS = ["steady", "adalreid", "aka", "clipreid"]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    home = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).with_name("b68b5ce.tar.xz")) as archive:
        archive.extractall(home, filter="data")
    lreid_jax.draw(home / "d", overrides={"drawn_people": 12})
    (home / "narrow").mkdir()
    safetensors.numpy.save_file(draw_clip(width=64), home / "narrow/open_clip_model.safetensors")
    for manifest in home.glob("*/model/model.json"):
        for setting, pin in json.loads(manifest.read_text())["weights"].items():
            if pin["source"] == "random":
                safetensors.numpy.save_file(NETWORKS[setting].draw(), manifest.parent / pin["file"])
    return home


@pytest.fixture
def answers(unpacked, tmp_path, monkeypatch):
    """Also makes a copy of all that was stored the working folder."""
    home = shutil.copytree(unpacked, tmp_path / "home")
    for path in (
        *home.glob("gallery/segment*.json"),
        home / "clipreid/model/model.json",
        home / "answers.json",
    ):
        path.write_text(path.read_text().replace(HOME, str(home)))
    monkeypatch.chdir(home)
    return json.loads(Path("answers.json").read_text()) | dict(np.load("vectors.npz"))


def agrees(found, expected):
    """In all that `expected` has."""
    if isinstance(expected, dict):
        return all(agrees(found[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(agrees, found, expected))
    return found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_a_model_gives_the_same_answers_and_goes_on_learning(answers, method):
    model, own = f"{method}/model", answers[method]
    before = contents(method)

    assert lreid_jax.sites(model) == own["sites"] and agrees(
        lreid_jax.report(method), own["report"]
    )
    scores = lreid_jax.evaluate(model, "drawn_mall")
    for site in ("street", "station"):
        _, vectors, space = lreid_jax.embed(model, f"d/{site}/query")
        np.testing.assert_allclose(vectors, answers[f"{method} {site}"], atol=1e-5)
        if method == "adalreid":  # Its mixtures are computed, so they depend on the processor.
            own[site].pop("fingerprint"), own["evaluate"].pop("space", None)
        assert agrees(space._asdict(), own[site])
    assert agrees(scores, own["evaluate"]) and scores["trained_people"] is None
    assert contents(method) == before

    lreid_jax.learn(model, "d/station", "station", overrides={"max_steps": 2})
    assert lreid_jax.sites(model)[-1]["steps"] == 2 + 2 * (method == "adalreid")
    if method in ("steady", "adalreid"):
        assert lreid_jax.sites(model)[:2] == own["sites"]


def test_embeddings_still_name_their_space(answers):
    stored = np.load("station.npz")
    _, vectors, space = lreid_jax.embed("steady/model", "d/station/query", like="station.npz")
    assert space.fingerprint == stored["space"]
    np.testing.assert_allclose(vectors, stored["embeddings"], atol=1e-5)


def test_a_gallery_gives_the_same_matches_and_goes_on_indexing(answers):
    def search():
        return lreid_jax.search("steady/model", "d/street/query", "gallery", top=3)

    assert agrees(search(), answers["search"]) and agrees(search(), answers["search"])
    summary = lreid_jax.index("steady/model", "d/street/query", "gallery")
    assert (summary["added"], summary["replaced"]) == (0, 12)
    assert agrees(
        summary, {key: answers["gallery"][key] for key in ("entries", "space", "threshold")}
    )
    assert lreid_jax.unindex("d/street/query", "gallery")["entries"] == 60
    assert not any(b"/query/" in content for content in contents("gallery").values())


def test_a_read_only_gallery_is_searched_as_it_is(answers):
    Path("gallery").chmod(0o555)
    before = contents("gallery")
    command = "search steady/model d/street/query --gallery gallery --top 3 --json"
    done = run_process(*unprivileged(), *LREID, *command.split())
    assert agrees(json.loads(done.stdout), answers["search"]) and contents("gallery") == before


@pytest.mark.parametrize("suffix", ["npy", "json"])
def test_c53_a_damaged_gallery_is_not_taken_over(answers, suffix):
    path = max(Path("gallery").glob(f"segment*.{suffix}"), key=lambda x: x.stat().st_size)
    content = path.read_bytes()
    halved = content[: len(content) // 2].ljust(len(content), b"\0")
    path.write_bytes(halved if suffix == "npy" else json.dumps(json.loads(content)[1:]).encode())
    with pytest.raises(LreidError, match=f"{path.name} is missing or damaged"):
        lreid_jax.search("steady/model", "d/street/query", "gallery")
    assert json.loads(Path("gallery/gallery.json").read_text())["format"] == 1


def test_an_interrupted_run_resumes_to_the_same_model(answers):
    results = lreid_jax.run(tiny(**RUN), "stopped")

    assert results["resumed_from"] == 9
    assert agrees(results["seen"], json.loads(Path("steady/results.json").read_text())["seen"])
    vectors = lreid_jax.embed("stopped/model", "d/station/query").embeddings
    np.testing.assert_allclose(vectors, answers["steady station"], atol=1e-5)


def test_an_interrupted_learn_resumes_to_the_same_site(answers, capsys):
    lreid_jax.learn("steady/model", "d/night", "night")

    assert "Resuming from step 3" in capsys.readouterr().err
    vectors = lreid_jax.embed("steady/model", "d/night/query", site="night").embeddings
    np.testing.assert_allclose(vectors, answers["learned night"], atol=1e-5)


def test_a_finished_run_of_aka_is_found_under_the_settings_it_had(answers):
    with pytest.raises(LreidError, match=r"aka\.kernel_scale: 1\.0 there, 0\.01 here"):
        lreid_jax.run(tiny(**RUN, method="aka"), "aka")
    again = lreid_jax.run(tiny(**RUN, method="aka", **{"aka.kernel_scale": 1}), "aka")
    assert again == json.loads(Path("aka/results.json").read_text())
