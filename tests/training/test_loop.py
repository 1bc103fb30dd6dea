import dataclasses
import resource

import jax.numpy as jnp
import numpy as np
import pytest

from lreid_jax.runtime.errors import LreidError
from lreid_jax.training.loop import Stage, Trainer
from lreid_jax.training.step import Batch


@dataclasses.dataclass(frozen=True)
class Quadratic:
    def encode(self, params, frozen, shard):
        return shard * params["w"][0], shard.mean()

    def losses(self, params, frozen, encoded, whole):
        return {
            "calm": jnp.zeros(()),
            "square": jnp.sum((encoded - 1) ** 2),
            "watched w": encoded[0],
        }


def stage(batch_at, size=1):
    rates = {"w": np.array([0.1, 0.1, 0.1, 0.01, 0.01])}
    start = np.random.default_rng(0).normal(size=size).astype(np.float32)
    return Stage(
        "fit", Quadratic(), {"w": start}, rates, 0.5, lambda: ({}, batch_at), np.float32(0)
    )


def counting(step):
    return Batch(1, np.float32([step + 1]), {})


def test_steps_are_adam_with_the_decay_in_the_gradient(tmp_path):
    plan = stage(counting)
    w, first, second = float(plan.params["w"][0]), 0, 0
    for t, rate in enumerate(plan.rates["w"], start=1):
        gradient = 2 * t * (t * w - 1) + 0.5 * w
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        w -= rate * first / (1 - 0.9**t) / (np.sqrt(second / (1 - 0.999**t)) + 1e-8)

    params, running, curves = Trainer("shop", tmp_path, 60).train(plan)

    assert params["w"][0] == pytest.approx(w, rel=1e-4)
    assert running == pytest.approx(sum(0.1 * t * 0.9 ** (5 - t) for t in range(1, 6)))
    assert curves["loss"] == curves["square loss"] and len(curves["w"]) == 5


@pytest.mark.parametrize(("seconds", "kept"), [(0, 2), (60, 0)])
def test_c17_a_nan_is_named_and_never_saved(tmp_path, seconds, kept):
    trainer = Trainer("shop", tmp_path / "broken", seconds)
    with pytest.raises(
        LreidError, match="site shop, fit stage, step 3 of 5: the square loss is nan"
    ):
        trainer.train(
            stage(lambda step: Batch(1, np.float32([np.nan]), {}) if step == 2 else counting(step))
        )
    assert trainer.saved_steps() == kept

    resumed, unbroken = (
        trainer.train(stage(counting)),
        Trainer("shop", tmp_path / "whole", 60).train(stage(counting)),
    )
    np.testing.assert_array_equal(resumed.params["w"], unbroken.params["w"])
    assert (resumed.running, resumed.curves) == (unbroken.running, unbroken.curves)


def test_a_full_disk_keeps_the_checkpoint_before(tmp_path):
    def failing(step):
        if step == 2:
            raise LreidError("stopped")
        return counting(step)

    trainer, limits = (
        Trainer("shop", tmp_path / "full", 0),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    with pytest.raises(LreidError, match="stopped"):
        trainer.train(stage(failing, 100_000))
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(LreidError, match="cannot write a checkpoint"):
            trainer.train(stage(counting, 100_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert trainer.saved_steps() == 2
    unbroken = Trainer("shop", tmp_path / "whole", 60).train(stage(counting, 100_000))
    np.testing.assert_array_equal(
        trainer.train(stage(counting, 100_000)).params["w"], unbroken.params["w"]
    )
