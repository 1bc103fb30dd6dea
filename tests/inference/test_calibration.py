import numpy as np
import pytest
from helpers import unit

from lreid_jax.inference.calibration import accepted, calibrate, threshold_at, threshold_for


@pytest.mark.parametrize(
    ("rate", "above", "at_most", "true_accepts"), [(0.2, 0.5, 0.7, 3), (0, 0.75, 0.8, 2)]
)
def test_c26_thresholds(rate, above, at_most, true_accepts):
    threshold = threshold_for(np.array([0.75, 0.5, 0.3, 0.2, 0.1]), rate)

    assert above < threshold <= at_most
    assert (
        len(accepted([("same", score) for score in (0.9, 0.8, 0.7, 0.4)], threshold))
        == true_accepts
    )
    assert accepted([("best", 0.45), ("next", 0.1)], threshold) == [(None, 0.45)]


@pytest.mark.parametrize("size", [20, 1200, 40_000])
def test_the_rate_holds_for_galleries_smaller_and_larger_than_the_calibration(rng, size):
    def images(people, each):
        return unit(
            np.repeat(rng.normal(size=(people, 32)), each, axis=0)
            + rng.normal(0, 0.7, (people * each, 32))
        )

    threshold = threshold_at(calibrate(images(300, 4), np.repeat(np.arange(300), 4), 0.05), size)

    rate = np.mean((images(2000, 1) @ images(size // 4, 4).T).max(axis=1) >= threshold)
    assert (0.005 if size > 1200 else 0.03) < rate < 0.07
