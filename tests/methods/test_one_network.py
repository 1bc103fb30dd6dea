import shutil

import numpy as np
import pytest
from helpers import SHORT, contents, revisions_of, tiny, unit

import lreid_jax
from lreid_jax.data.drawn import drawn_dataset
from lreid_jax.data.sampling import seeded_sample
from lreid_jax.experiments import results
from lreid_jax.inference.encoder import features_of
from lreid_jax.inference.readouts import Part
from lreid_jax.methods.one_network import stored_network
from lreid_jax.model import changes, protocol
from lreid_jax.runtime.errors import LreidError
from lreid_jax.settings.loading import load_settings, shipped_configs
from lreid_jax.training.loop import Trained, Trainer


@pytest.fixture
def copy_of(finished, tmp_path):
    return lambda method: shutil.copytree(finished(method) / "model", tmp_path / method)


def network_of(model):
    return stored_network(revisions_of(model))


@pytest.mark.parametrize("method", ["aka", "clipreid"])
def test_a_new_site_replaces_the_network_and_old_galleries_are_refused(
    copy_of, drawn, tmp_path, capsys, method
):
    model = copy_of(method)
    lreid_jax.index(model, drawn / "mall/gallery", tmp_path / "gallery")

    lreid_jax.learn(
        model,
        drawn / "station",
        "station",
        overrides={"max_steps": 1} | ({"clipreid.prompts.max_steps": 1} if method != "aka" else {}),
    )

    assert "must be indexed again" in capsys.readouterr().err
    assert len(list((model / "sites").iterdir())) == 1
    assert len({site["space"] for site in lreid_jax.sites(model)}) == 1
    with pytest.raises(LreidError, match="has other weights"):
        lreid_jax.search(model, drawn / "mall/query", tmp_path / "gallery")
    before = contents(model)
    with pytest.raises(LreidError, match="cannot be taken out"):
        lreid_jax.remove(model, "station", yes=True)
    assert contents(model) == before


def test_aka_carries_its_backbone_graph_and_classifiers_into_the_next_site(copy_of, drawn):
    model = copy_of("aka")
    before = network_of(model)

    still = {"max_steps": 1, "cnn.rate": 0, "cnn.head_rate": 0}
    lreid_jax.learn(model, drawn / "station", "station", overrides=still)

    after, curves = network_of(model), revisions_of(model)[-1].facts["curves"]
    np.testing.assert_equal(
        [after[x] for x in ("backbone", "graph")], [before[x] for x in ("backbone", "graph")]
    )
    np.testing.assert_array_equal(after["heads"]["classifier"][16:], before["heads"]["classifier"])
    np.testing.assert_array_equal(after["heads"]["scales"][1:], before["heads"]["scales"])
    assert after["heads"]["neck_of"].tolist() == np.repeat(range(4), 16).tolist()
    assert curves["images"]["stability loss"] == pytest.approx([0])


@pytest.mark.parametrize(
    ("method", "first", "later"),
    [
        ("sft", "identity", ""),
        ("sft_t", "identity triplet", ""),
        ("spd", "identity", "similarity"),
        ("lwf", "identity", "distillation"),
        ("crl", "identity", "distillation"),
        ("crl_t", "identity triplet", "distillation"),
        ("aka", "identity plasticity", "distillation stability"),
        ("joint", "identity", ""),
        ("joint_t", "identity triplet", ""),
    ],
)
def test_each_baseline_has_its_losses_and_keeps_classifiers_only_if_it_needs_them(
    finished, method, first, later
):
    by_site = [
        {name.split()[0] for name in stages["images"]["curves"] if name.endswith(" loss")}
        for stages in results.read(finished(method))["training"].values()
    ]
    assert (by_site[0], by_site[-1]) == ({*first.split()}, {*first.split(), *later.split()})
    kept = len(network_of(finished(method) / "model")["heads"]["classifier"])
    assert kept == (48 if "distillation" in later else 0)


def test_the_embedding_is_the_newest_necks_output(finished):
    model, images = (
        lreid_jax.Model.open(finished("lwf") / "model"),
        drawn_dataset("drawn_mall", 2).images,
    )
    network, encoder = network_of(model), model.encoder("drawn_night")
    features = features_of(images, Part(encoder.backbone), encoder.params["tower"], (32, 16), "")
    neck = network["running"]["neck"]
    expected = (
        (features - neck["mean"]) / np.sqrt(neck["variance"] + 1e-5) * network["heads"]["scales"][0]
    )
    np.testing.assert_allclose(model.encoder("drawn_street")(images), unit(expected), atol=1e-5)
    assert np.abs(neck["mean"]).min() > 0


@pytest.mark.parametrize(("restart", "second"), [(True, [1, 0.1]), (False, [0.1, 0.01])])
def test_the_schedule_runs_on_across_domains_unless_it_restarts(
    tmp_path, monkeypatch, restart, second
):
    rates, train = [], Trainer.train
    monkeypatch.setattr(
        Trainer, "train", lambda self, stage: rates.append(stage.rates) or train(self, stage)
    )
    recipe = {"schedule": "drops", "warmup": 0, "drop_epochs": "2,4", "restart": restart}
    length = {"epochs": 2, "epoch_steps": 3, "min_steps": 0, "max_steps": 0}
    config = tiny(**SHORT | length | {f"cnn.{k}": v for k, v in recipe.items()}, method="sft")

    lreid_jax.run(config, tmp_path)

    factors = [own["backbone"] / config.cnn.rate for own in rates]
    np.testing.assert_allclose(factors, np.repeat([[1, 0.1], second], 3, axis=1))


def test_clipreid_tunes_the_whole_tower_and_its_biases_twice_as_fast(drawn, tmp_path):
    overrides = {"max_steps": 1, "clipreid.prompts.max_steps": 1}
    lreid_jax.learn(
        tmp_path, drawn / "mall", "mall", config="tiny", method="clipreid", overrides=overrides
    )
    model = lreid_jax.Model.open(tmp_path)
    after, before = network_of(model), model.pretrained.params

    # Adam's first step has the size of the rate.
    steps = {
        part: np.median(np.abs(after["block_0"]["value"][part] - before["block_0"]["value"][part]))
        for part in ("kernel", "bias")
    }
    assert steps == pytest.approx({"kernel": 1e-3, "bias": 2e-3}, rel=0.01)
    assert np.abs(after["positions"] - before["positions"]).max() > 0


def test_a_tuned_resnet_embeds_without_its_pretrained_weights(copy_of, drawn):
    model = copy_of("sft")
    (model / "resnet.safetensors").unlink()
    assert lreid_jax.embed(model, drawn / "mall/query").embeddings.shape == (16, 256)


def test_joint_training_takes_no_later_site(copy_of, drawn):
    with pytest.raises(LreidError, match="all its sites at once"):
        lreid_jax.learn(copy_of("joint"), drawn / "station", "station")


def test_fused_features_change_scores_but_no_stored_vector(finished, drawn):
    model, fused = finished("aka") / "model", {"aka.fused_scores": True}
    scores = [lreid_jax.evaluate(model, "drawn_mall", overrides=x)["mAP"] for x in ({}, fused)]
    vectors = [
        lreid_jax.embed(lreid_jax.Model.open(model, x), drawn / "mall/query")[1]
        for x in ({}, fused)
    ]
    assert scores[0] != scores[1]
    np.testing.assert_array_equal(*vectors)


@pytest.mark.parametrize(
    ("config", "backbone", "graph"),
    [
        # In each domain's epochs 1, 30 and 50, as shares of 3.5e-4.
        ("aka_order1", [[1, 0.1, 0.1], *[[0.1] * 3] * 4], [[0.5**n] * 3 for n in range(5)]),
        ("aka_paper_form", [[1, 0.1, 0.01]] * 5, [[1, 0.1, 0.01]] * 5),
    ],
)
def test_each_domain_of_akas_tables_has_the_published_rate(
    tmp_path, monkeypatch, config, backbone, graph
):
    stages = []

    def without_steps(trainer, stage):
        stages.append(stage)
        return Trained(stage.params, stage.running, {"loss": [0.0]})

    monkeypatch.setattr(Trainer, "train", without_steps)
    domains = [f"{n}=drawn_{x}" for n, x in enumerate(("street", "mall", "night") * 2)][:5]
    shrunk = {"resnet": "random", "height": 32, "width": 16, "drawn_people": 2, "epoch_steps": 1}
    loaded = load_settings(config).changed(shrunk)
    model = lreid_jax.Model(tmp_path, loaded)
    for domain in domains:
        report = protocol.for_training(protocol.catalog_of(loaded).open(domain), loaded)
        changes.learn(model, domain, [report], Trainer(domain, tmp_path / "none", 0))

    for group, expected in (("backbone", backbone), ("heads", backbone), ("graph", graph)):
        found = [stage.rates[group][[0, 29, 49]] for stage in stages]
        np.testing.assert_allclose(found, 3.5e-4 * np.array(expected))
    assert stages[0].params["graph"]["kernel"].std() == pytest.approx(0.88, abs=0.01)


def test_the_practical_configs_start_akas_graph_small(drawn, tmp_path):
    still = {"max_steps": 1, "cnn.head_rate": 0}
    lreid_jax.learn(tmp_path, drawn / "mall", "mall", config="tiny", method="aka", overrides=still)
    assert network_of(tmp_path)["graph"]["kernel"].std() == pytest.approx(0.0088, abs=1e-4)
    assert {load_settings(x).values["aka.kernel_scale"] for x in ("default", "small")} == {0.01}


def test_adalreids_tables_use_whole_sets_and_the_first_unseen_split():
    for name in (x for x in shipped_configs() if x.startswith("adalreid")):
        settings = load_settings(name)
        limits = settings.learner.selector.statistics_images, settings.learner.selector.probe_images
        assert (*limits, settings.unseen_splits) == (0, 0, "first")
    assert len(seeded_sample(5000, 0)) == 5000
