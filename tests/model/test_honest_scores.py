"""Nobody is tested who was trained on, no setting is ignored, and sites are not mixed up."""

import shutil

import numpy as np
import pytest
from helpers import MAIN, contents, run_process, save_noise, tiny

import lreid_jax
from lreid_jax.api.opening import held_out
from lreid_jax.cli import output
from lreid_jax.data.catalog import open_path
from lreid_jax.model import protocol, trained_people
from lreid_jax.runtime.errors import LreidError
from lreid_jax.settings.loading import load_settings


def write_list(folder, seen):
    """`seen` are pairs of a person and a camera, each with two images."""
    rows = [f"{p}/{c}_{shot}.png,person {p},{c}" for p, c in seen for shot in range(2)]
    for name in (row.partition(",")[0] for row in rows):
        if not (folder / name).exists():
            save_noise(folder / name, size=(4, 8))
    (folder / "site.csv").write_text("\n".join(["path,identity,camera", *rows]))
    return folder / "site.csv"


def people_of(data, rows):
    return {data.identities[row] for row in rows}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([(p, c) for p in range(96) for c in range(1 + (p >= 72))], list(np.ndindex(96, 2))),
        (list(np.ndindex(20, 2)), list(np.ndindex(40, 2))),
    ],
)
def test_c34_a_site_that_has_grown_tests_nobody_who_was_trained_on(tmp_path, before, after):
    site, model = write_list(tmp_path, before), tmp_path / "model"
    trained = people_of(first := open_path(site), first.train)
    lreid_jax.learn(model, site, "shop", config="tiny", overrides={"max_steps": 1})
    assert lreid_jax.evaluate(model, site)["trained_people_left_out"] == 0
    naive = people_of(grown := open_path(write_list(tmp_path, after)), grown.test)

    scores, tested = (
        lreid_jax.evaluate(model, site),
        held_out(lreid_jax.Model.open(model), site).report.data,
    )

    assert not trained & people_of(tested, tested.test) and scores["queries"] >= 10
    assert (scores["trained_people"], scores["trained_people_left_out"]) == (
        0,
        len(trained & naive),
    )
    assert not any(b"person " in x or b".png" in x for x in contents(model).values())


def test_sites_that_grow_at_random_in_people_and_cameras_never_leak(tmp_path):
    settings, would_leak = load_settings("tiny"), 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        seen, trained, records = {*np.ndindex(4, 2)}, set(), []
        for people, cameras in np.sort(rng.integers((5, 2), (40, 5), (3, 2)), axis=0):
            seen |= {pair for pair in np.ndindex(people, cameras) if rng.random() < 0.5}
            data = open_path(write_list(tmp_path, sorted(seen)))
            would_leak += bool(trained & people_of(data, data.test))
            try:
                tested = protocol.for_testing(data, data, settings, records).report.data
                assert not trained & people_of(tested, tested.test)
            except LreidError as error:
                assert "leaves too few" in str(error)
            records.append(trained_people.digests([protocol.for_training(data, settings)]))
            trained |= people_of(data, data.train)
    assert would_leak >= 6


def test_c34_the_training_images_give_no_score_under_any_name(model, drawn, tmp_path):
    for path in (drawn / "street/train").iterdir():
        shutil.copy(path, tmp_path / f"9{path.name}")
    for site in (drawn / "street/train", tmp_path):
        with pytest.raises(LreidError, match=r"was trained on \d of the test people"):
            lreid_jax.evaluate(model, site)


def test_c34_new_images_of_trained_people_are_told_by_their_labels(model, drawn):
    """With 8 people to train on, the test people are 9 to 16, whom the model knows."""
    scores = lreid_jax.evaluate(model, "drawn_street", overrides={"drawn_people": 8})
    assert scores["trained_labels"] == 8 and "8 test people have the label" in output.evaluate(
        scores
    )
    elsewhere = lreid_jax.evaluate(model, "drawn_station", overrides={"drawn_people": 8})
    assert (
        elsewhere["trained_labels"]
        == lreid_jax.evaluate(model, drawn / "street")["trained_labels"]
        == 0
    )


def test_a_run_does_not_call_its_training_people_unseen(drawn, tmp_path):
    config = tiny(domains=f"a={drawn / 'mall'}", unseen=f"b={drawn / 'mall/train'}")
    with pytest.raises(LreidError, match="of the test people of b"):
        lreid_jax.run(config, tmp_path)


def test_c37_evaluate_applies_the_settings_that_choose_its_people(model, drawn):
    for setting in ("subset.test_people", "validation_people"):
        scores = lreid_jax.evaluate(model, drawn / "station", overrides={setting: 5})
        assert scores["queries"] == (5 if "subset" in setting else 15)
    with pytest.raises(LreidError, match="was trained on 5 of the test people"):
        lreid_jax.evaluate(model, drawn / "mall", overrides={"validation_people": 5})


@pytest.mark.parametrize(
    ("command", "setting"),
    [
        ("evaluate {m} {d}/mall", "epochs=3"),
        ("evaluate {m} {d}/mall", "subset.train_people=3"),
        ("evaluate {m} {d}/mall --site drawn_mall", "test_probe=3"),
        ("embed {m} {d}/mall --out {m}.npz", "mirror=true"),
        ("search {m} {d}/mall --gallery g", "rerank=true"),
        ("calibrate {m} {d}/mall --gallery g --false-accept 0.1", "centre_cameras=true"),
        ("export {m} --site drawn_mall --format onnx --out x", "precision=bfloat16"),
        ("route {m} {d}/mall", "resnet=x"),
        ("check {d}/mall", "subset.test_people=3"),
        ("draw {m}/new", "seed=3"),
        ("learn {m} {d}/station --name x", "domains=a"),
        ("learn {m} {d}/station --name x", "adalreid.rate=1"),
        ("learn {m} {d}/station --name x", "steady.drop_epochs=3"),
        ("learn {m} {d}/station --name x", "steady.coarse.share=0.5"),
        ("learn {m}2 {d}/station --name x --method sft", "cnn.distillation.weight=2"),
        ("learn {m}2 {d}/station --name x --method lwf", "backbone=random"),
    ],
)
def test_c37_a_setting_that_would_have_no_effect_is_refused(lreid, model, drawn, command, setting):
    with pytest.raises(LreidError, match=f"{setting.partition('=')[0]} has no effect"):
        lreid(*command.format(m=model, d=drawn).split(), f"--config.{setting}")


def test_c37_a_run_refuses_the_setting_of_another_method(tmp_path):
    done = run_process(*MAIN, "--config=tiny", "--workdir", tmp_path, "--config.cnn.rate=1")
    assert done.returncode == 1 and "cnn.rate has no effect with the method steady" in done.stderr


def test_c38_images_of_another_site_need_insisting(model, drawn, tmp_path):
    gallery = tmp_path / "g"
    lreid_jax.index(model, drawn / "street/gallery", gallery)
    before = contents(gallery)
    calls = (
        lambda **site: lreid_jax.calibrate(model, drawn / "night", gallery, 0.1, **site),
        lambda **site: lreid_jax.index(model, drawn / "night/query", gallery, **site),
    )
    for call in calls:
        with pytest.raises(LreidError, match=r"site drawn_night, but .* is drawn_street.*--site"):
            call()
    assert contents(gallery) == before
    assert [call(site="drawn_street")["entries"] for call in calls] == [80, 96]
    assert lreid_jax.index(model, drawn / "street/query", gallery)["added"] == 16


def test_c38_one_call_with_two_sites_is_refused(model, drawn, tmp_path):
    both = [
        x for site in ("street", "night") for x in sorted((drawn / site / "gallery").iterdir())[:48]
    ]
    for call in (lreid_jax.embed, lreid_jax.route, lambda *x: lreid_jax.index(*x, tmp_path / "g")):
        with pytest.raises(LreidError, match=r"several sites \(drawn_street, drawn_night\)"):
            call(model, both)
    assert len(lreid_jax.embed(model, both, site="drawn_night").names) == 96
