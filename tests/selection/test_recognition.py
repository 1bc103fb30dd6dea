import numpy as np
import pytest
from scipy.spatial.distance import cdist

from lreid_jax.selection.recognition import (
    SHRINKAGE,
    Recogniser,
    fit_signature,
)

SIZE = 48


def sample(rng, shift, count):
    return rng.normal(shift, 1, (count, SIZE))


def signature(rng, shift, count=400):
    return fit_signature(sample(rng, shift, count), sample(rng, shift, 128))


def test_nearest_is_by_mahalanobis_distance_under_the_shared_covariance(rng):
    scales = np.logspace(0, 1, SIZE)
    stored = [sample(rng, shift, 100) * scales for shift in (0, 0.2, -0.2)]
    points = sample(rng, 0, 200) * scales
    shared = np.mean([np.cov(x.T) for x in stored], axis=0)
    shared = (1 - SHRINKAGE) * shared + SHRINKAGE * np.trace(shared) / SIZE * np.eye(SIZE)

    expected = cdist(
        points, [x.mean(axis=0) for x in stored], "mahalanobis", VI=np.linalg.inv(shared)
    )

    np.testing.assert_array_equal(
        Recogniser([fit_signature(x, x) for x in stored]).nearest(points), expected.argmin(axis=1)
    )


@pytest.mark.parametrize("count", [1, 2, 100])
def test_own_images_are_recognised_and_far_ones_unknown(rng, count):
    sites = [signature(rng, 0), signature(rng, 2)]
    assert [Recogniser(sites).recognise(sample(rng, shift, count)) for shift in (0, 2, -3)] == [
        0,
        1,
        None,
    ]


def test_many_images_show_a_shift_that_one_hides(rng):
    site, shifted = Recogniser([signature(rng, 0)]), sample(rng, 0.65, 100)
    assert np.mean([site.accepts(0, image[None]) for image in shifted]) > 0.8
    assert not site.accepts(0, shifted)


def test_near_copies_of_one_image_count_as_one(rng):
    assert Recogniser([signature(rng, 0)]).accepts(0, sample(rng, 0, 1) + 0.1 * sample(rng, 0, 100))


@pytest.mark.parametrize("old_images", [12, 400])
def test_only_a_site_of_the_same_look_is_a_twin(rng, old_images):
    earlier = [signature(rng, 3), signature(rng, 0, old_images)]
    assert Recogniser([*earlier, signature(rng, 0)]).twins_of_last(sample(rng, 0, 128)) == [1]
    assert Recogniser([*earlier, signature(rng, -3)]).twins_of_last(sample(rng, -3, 128)) == []
