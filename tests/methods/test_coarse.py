import numpy as np
import pytest
from helpers import contents, tiny

import lreid_jax
from lreid_jax.runtime import records
from lreid_jax.runtime.errors import LreidError
from lreid_jax.training import checkpoints, loop

ONE_SITE = {"domains": "drawn_street", "unseen": "", "evaluate": "last", "max_steps": 10}
COARSE = ONE_SITE | {"steady.coarse.height": 16, "steady.warmup": 2, "checkpoint_seconds": 0}


def test_the_first_steps_see_small_images_and_resume_bit_identically(tmp_path, monkeypatch):
    seen, take_step, save = [], loop.take_step, checkpoints.save

    def watched(objective, decay, state, frozen, batch, rates, stop):
        seen.append((batch.rows["pixels"].shape[1:3], rates["adapter"] / 3e-3))
        return take_step(objective, decay, state, frozen, batch, rates, stop)

    def interrupted(folder, step, *rest):
        save(folder, step, *rest)
        if (folder.name, step) in (("coarse", 3), ("images", 1)):
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "take_step", watched)
    whole = lreid_jax.run(tiny(**COARSE), tmp_path / "whole")
    sizes, factors = zip(*seen, strict=True)
    assert sizes == ((16, 8),) * 8 + ((32, 16),) * 2
    assert [factors[step] for step in (0, 1, 5, 8)] == pytest.approx([0.5, 1, 0.5, 0.5])
    assert whole["training"]["drawn_street"]["images"]["steps"] == 10

    monkeypatch.setattr(checkpoints, "save", interrupted)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            lreid_jax.run(tiny(**COARSE), tmp_path / "broken")
    assert lreid_jax.run(tiny(**COARSE), tmp_path / "broken")["resumed_from"] == 9
    assert contents(tmp_path / "broken/model") == contents(tmp_path / "whole/model")


def test_a_small_images_patch_has_the_mean_position_of_the_four_it_covers(model):
    pretrained = lreid_jax.Model.open(model).pretrained
    large = np.asarray(pretrained.params["positions"])
    small = pretrained.transformer.resized(pretrained.params, (32, 16), (16, 8))["positions"]
    expected = [large[0], *large[1:].reshape(2, 4, -1).mean(axis=1)]
    np.testing.assert_allclose(small, expected, atol=1e-6)


def test_what_records_no_coarse_steps_gets_none(model, tmp_path):
    stored = records.read(model / "model.json", 3)
    assert not any("coarse" in key for key in stored["settings"] | stored["training"]["settings"])
    stored["settings"]["height"] = 256
    records.write(model / "model.json", stored)
    assert lreid_jax.Model.open(model).method.coarse.share == 0

    lreid_jax.run(tiny(**ONE_SITE), tmp_path / "run")
    with pytest.raises(LreidError, match=r"steady\.coarse\.share: 0\.0 there, 0\.8 here"):
        lreid_jax.run(tiny(**ONE_SITE, **{"steady.coarse.height": 16}), tmp_path / "run")
