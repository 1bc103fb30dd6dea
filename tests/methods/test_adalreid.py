import shutil

import numpy as np
import pytest
from helpers import contents, revisions_of, short, tiny

import lreid_jax
from lreid_jax.data.crops import Crops
from lreid_jax.runtime.errors import LreidError
from lreid_jax.selection.schedules import temperatures


def test_a_new_site_changes_no_earlier_adapter_but_moves_their_mixture(finished, drawn, tmp_path):
    model = shutil.copytree(finished("adalreid") / "model", tmp_path / "model")
    before, space = (
        contents(model / "sites"),
        lreid_jax.route(model, drawn / "street/query")["space"],
    )

    lreid_jax.learn(model, drawn / "station", "station", config="tiny")

    assert before.items() < contents(model / "sites").items()
    assert lreid_jax.route(model, drawn / "street/query")["space"] != space
    with pytest.raises(LreidError, match="remove those sites first"):
        lreid_jax.remove(model, "drawn_mall", yes=True)


def test_one_image_is_a_probe(finished, drawn):
    route = lreid_jax.route(finished("adalreid") / "model", min((drawn / "night/query").iterdir()))
    assert route["site"] == "drawn_night"
    np.testing.assert_allclose(np.sum(list(route["block_weights"].values()), axis=0), 1, atol=1e-6)


def test_c9_the_probe_takes_no_image_out_of_training(tmp_path, monkeypatch):
    trained, pixels = set(), Crops.pixels

    def recording(self, row, size, resample):
        if resample.name == "BICUBIC":
            trained.add(self.names[row])
        return pixels(self, row, size, resample)

    monkeypatch.setattr(Crops, "pixels", recording)
    lreid_jax.learn(tmp_path / "model", "drawn_street", "street", config="tiny", method="adalreid")
    assert len(trained) == 96


def test_a_learned_temperature_moves_once_there_is_a_choice(tmp_path):
    lreid_jax.run(tiny(**short("adalreid"), **{"adalreid.selector.learned": True}), tmp_path)
    first, second = (
        site.read("temperatures")["temperatures"] for site in revisions_of(tmp_path / "model")
    )
    np.testing.assert_array_equal(first, temperatures("cosine", 0.1, 0.02, 2))
    assert (second != first).any() and (second > 0).all()
