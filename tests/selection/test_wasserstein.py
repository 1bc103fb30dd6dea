import numpy as np
import plain
import pytest

from lreid_jax.selection.schedules import SCHEDULES, temperatures
from lreid_jax.selection.wasserstein import (
    fit_gaussian,
    mixture_weights,
    probe_gaussian,
    squared_distance,
)


def distance(probe, stored):
    return float(
        squared_distance(probe_gaussian(np.float32(probe)), fit_gaussian(np.float32(stored)))
    )


def test_c18_fewer_images_than_dimensions():
    x, y = [[0, 0, 0], [2, 0, 0]], [[0, 0, 0], [0, 2, 0]]
    assert distance(x, y) == pytest.approx(6, abs=1e-4)
    assert 0 <= distance(x, x) < 1e-4


def test_c18_one_image_is_a_point():
    assert distance([[1, 0, 0]], [[0, 0, 0], [0, 2, 0]]) == pytest.approx(2 + 2, abs=1e-4)


@pytest.mark.parametrize("count", [1, 2])
def test_c18_weights_sum_to_one_for_a_tiny_probe(rng, count):
    probe = rng.normal(size=(count, 768))
    distances = np.sqrt([distance(probe, rng.normal(shift, 1, (20, 768))) for shift in (0, 1)])

    weights = mixture_weights(distances, temperatures("cosine", 0.5, 0.1, 12))

    np.testing.assert_allclose(weights.sum(axis=0), 1, atol=1e-6)
    assert (weights[0] > weights[1]).all()


@pytest.mark.parametrize(("probe", "stored"), [(1, 30), (5, 200), (64, 30), (300, 200)])
def test_distance_equals_scipy_in_float64(rng, probe, stored):
    scales = np.logspace(0, -2, 64)
    x, y = rng.normal(0.1, 1, (probe, 64)) * scales, rng.normal(size=(stored, 64)) * scales[::-1]
    assert distance(x, y) == pytest.approx(plain.squared_wasserstein(x, y), rel=1e-3)


def test_temperatures_have_their_worked_values():
    np.testing.assert_allclose(
        temperatures("cosine", 0.5, 0.1, 12)[[0, 5, 11]], [0.596, 0.454, 0.1], atol=1e-3
    )
    middles = {name: temperatures(name, 1, 0, 2)[0] for name in SCHEDULES}
    expected = {
        "cosine": 0.707,
        "exponential": 0.622,
        "linear": 0.5,
        "logarithmic": 0.380,
        "square_root": 0.293,
        "fixed": 0,
    }
    assert middles == pytest.approx(expected, abs=1e-3)
    assert all(temperatures(name, 1, 0.1, 2)[1] == pytest.approx(0.1) for name in SCHEDULES)


def test_weights_are_a_softmax_of_distances_over_temperature():
    weights = mixture_weights(np.array([1, 1 + np.log(3)]), np.array([1, 0.5]))
    np.testing.assert_allclose(weights, [[3 / 4, 9 / 10], [1 / 4, 1 / 10]], atol=1e-6)
