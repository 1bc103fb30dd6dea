import dataclasses
import shutil

import numpy as np
import pytest
from helpers import contents, revisions_of, unit
from PIL import Image
from scipy.stats import zscore

import lreid_jax
from lreid_jax.methods.adapters import stored_adapter
from lreid_jax.model.spaces import by_revision
from lreid_jax.runtime.errors import LreidError


def test_nothing_changes_when_other_sites_come_and_go(model, drawn, tmp_path):
    lreid_jax.index(model, drawn / "mall/gallery", tmp_path / "gallery")

    def observed():
        embedded = lreid_jax.embed(model, drawn / "mall/query")
        return (
            embedded.embeddings.tobytes(),
            embedded.space,
            lreid_jax.search(model, drawn / "mall/query", tmp_path / "gallery"),
        )

    before = observed()
    lreid_jax.learn(
        model, drawn / "station", "station", overrides={"precision": "bfloat16", "max_steps": 2}
    )
    assert observed() == before
    lreid_jax.remove(model, "drawn_street", yes=True)
    assert observed() == before
    assert len(list((model / "sites").iterdir())) == 3


def test_an_open_model_stops_recognising_a_site_that_it_removes(model, drawn):
    opened = lreid_jax.Model.open(model)
    assert lreid_jax.route(opened, drawn / "mall/query")["site"] == "drawn_mall"
    lreid_jax.remove(opened, "drawn_street", yes=True)
    routes = [lreid_jax.route(opened, drawn / x / "query")["site"] for x in ("mall", "street")]
    assert routes == ["drawn_mall", None]


def test_an_unknown_site_gets_the_average_of_all_adapters(model, drawn):
    route = lreid_jax.route(model, drawn / "station/gallery")
    assert route["site"] is None and list(route["weights"].values()) == pytest.approx([1 / 3] * 3)

    opened = lreid_jax.Model.open(model)
    average = opened.encoder_for({x.sha256: [1 / 3] * 2 for x in revisions_of(opened)})
    merged, plain = (
        tower["block_1"]["value"]["kernel"]
        for tower in (average.params["tower"], opened.pretrained.params)
    )
    products = [
        (x := stored_adapter(site)["value"]).down[1] @ x.up[1] for site in revisions_of(opened)
    ]
    np.testing.assert_allclose(
        merged - plain, opened.method.lora.scale * np.mean(products, axis=0).T, atol=1e-6
    )


def test_an_unknown_sites_embedding_adds_the_whitened_halves(model, drawn):
    opened = lreid_jax.Model.open(model)
    names, vectors, space = lreid_jax.embed(opened, drawn / "station/query")
    pixels = np.stack([Image.open(x).resize((16, 32), Image.Resampling.BILINEAR) for x in names])
    params = opened.encoder_for(by_revision(space)).params["tower"]
    pooled, tokens, _ = opened.pretrained.backbone.features(params, pixels / 127.5 - 1)
    patches = zscore(np.asarray(tokens[-1][:, 1:]), axis=2)

    def whitened(head, x):
        centre, projection = (
            np.mean([site.read(head)[f"{head}.{part}"] for site in revisions_of(opened)], axis=0)
            for part in ("centre", "projection")
        )
        return unit(((x - centre) @ projection.T).reshape(16, -1))

    halves = whitened("halves", patches.reshape(16, 2, 4, 128).mean(axis=2))
    expected = unit(np.hstack([whitened("head", np.asarray(pooled)), 0.7 * halves]))
    np.testing.assert_allclose(vectors, expected, atol=1e-4)
    assert lreid_jax.embed(opened, drawn / "mall/query").embeddings.shape == (16, 128)


def test_an_encoder_of_stacked_adapters_and_a_mixture_equals_the_merged_one(model, rng):
    opened, crops = lreid_jax.Model.open(model), rng.integers(0, 256, (3, 40, 20, 3), np.uint8)
    revisions = revisions_of(opened)
    mixture = {x.sha256: rng.uniform(size=2).tolist() for x in revisions}
    encoder = opened.method.encoder(opened.pretrained, revisions, mixture)

    assert encoder.params["adapters"]["query"].down.shape == (3, 2, 128, 4)
    assert "adapters" not in encoder.merged().params and encoder([]).shape == (0, 384)
    np.testing.assert_allclose(encoder(crops), encoder.merged()(crops), atol=1e-5)
    other = dataclasses.replace(encoder, params=encoder.params | {"mixture": np.ones((3, 2))})
    assert np.abs(other(crops) - encoder(crops)).max() > 0.01


def products(model):
    adapters = [stored_adapter(site)["expand"] for site in revisions_of(model)]
    return [adapter.down[0] @ adapter.up[0] for adapter in adapters]


def test_a_new_adapter_starts_from_the_best_approximation_of_the_average(model, drawn):
    lreid_jax.learn(model, drawn / "station", "new", overrides={"steady.rate": 0, "max_steps": 1})
    *earlier, new = products(model)
    u, values, vt = np.linalg.svd(np.mean(earlier, axis=0, dtype=np.float64))
    np.testing.assert_allclose(new, u[:, :4] * values[:4] @ vt[:4], atol=1e-6)


def test_a_new_adapter_keeps_a_share_of_its_way_from_the_start(model, drawn):
    adapters = {}
    for keep in (1, 0.25):
        overrides = {"steady.start": "previous", "steady.keep": keep, "max_steps": 3}
        lreid_jax.learn(model, drawn / "station", "new", overrides=overrides)
        *_, start, adapters[keep] = (stored_adapter(site)["key"].up for site in revisions_of(model))
        lreid_jax.remove(model, "new", yes=True)
    assert np.abs(adapters[1] - start).max() > 1e-3
    np.testing.assert_allclose(adapters[0.25] - start, 0.25 * (adapters[1] - start), atol=1e-7)


def test_whitening_evens_out_how_one_person_varies(drawn, tmp_path):
    unevenness = []
    for strength in (0, 0.9):
        folder = tmp_path / str(strength)
        lreid_jax.learn(
            folder,
            drawn / "street",
            "street",
            config="tiny",
            overrides={"steady.whitening": strength, "max_steps": 1},
        )
        people = lreid_jax.embed(folder, drawn / "street/train").embeddings.reshape(16, 6, -1)
        spectrum = np.linalg.svd(
            (people - people.mean(axis=1, keepdims=True)).reshape(96, -1), compute_uv=False
        )
        unevenness.append(spectrum[0] / spectrum[20])
    assert unevenness[1] < unevenness[0] / 2


def test_twins_are_learned_but_never_guessed_between(model, drawn, tmp_path, capsys):
    lreid_jax.index(model, drawn / "mall/gallery", tmp_path / "gallery")
    second = shutil.copytree(drawn / "mall/gallery", tmp_path / "second")

    assert lreid_jax.learn(model, second, "mall 2", overrides={"max_steps": 1})["twins"] == [
        "drawn_mall"
    ]

    assert "cannot be told from those of drawn_mall" in capsys.readouterr().err
    with pytest.raises(LreidError, match="name one with --site"):
        lreid_jax.embed(model, drawn / "mall/query")
    assert lreid_jax.embed(model, drawn / "mall/query", site="mall 2").space.site == "mall 2"
    assert lreid_jax.route(model, drawn / "night/query")["site"] == "drawn_night"
    assert len(lreid_jax.search(model, drawn / "mall/query", tmp_path / "gallery", top=1)) == 16
    lreid_jax.remove(model, "drawn_mall", yes=True)
    assert lreid_jax.route(model, drawn / "mall/query")["site"] == "mall 2"


@pytest.mark.parametrize("site", ["station", "night"])
def test_removal_warns_first_and_its_galleries_are_then_refused(model, drawn, tmp_path, site):
    lreid_jax.index(model, drawn / site / "gallery", tmp_path / "gallery")
    before = contents(model)
    with pytest.raises(LreidError, match=r"galleries of unknown sites.*--yes"):
        lreid_jax.remove(model, "drawn_night")
    assert contents(model) == before

    lreid_jax.remove(model, "drawn_night", yes=True)

    assert not any(b"drawn_night" in content for content in contents(model).values())
    with pytest.raises(LreidError, match="has no site 'drawn_night'"):
        lreid_jax.search(model, drawn / site / "query", tmp_path / "gallery")
    lreid_jax.learn(model, drawn / "night", "drawn_night", overrides={"max_steps": 1})
    with pytest.raises(LreidError, match="has other weights"):
        lreid_jax.index(model, drawn / site / "query", tmp_path / "gallery")


def test_the_gallery_of_an_unknown_site_outlives_new_sites(model, drawn, tmp_path):
    lreid_jax.index(model, drawn / "station/gallery", tmp_path / "gallery")
    before = lreid_jax.search(model, drawn / "station/query", tmp_path / "gallery")
    lreid_jax.learn(model, drawn / "station", "station", overrides={"max_steps": 1})
    assert lreid_jax.search(model, drawn / "station/query", tmp_path / "gallery") == before
