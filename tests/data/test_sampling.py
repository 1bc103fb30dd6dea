import jax
import numpy as np
import pytest
from helpers import save_noise

from lreid_jax.backbones.pixels import IMAGENET
from lreid_jax.data import sampling
from lreid_jax.data.crops import Crops
from lreid_jax.data.loading import TrainingPixels
from lreid_jax.data.sampling import Length
from lreid_jax.settings.loading import load_settings
from lreid_jax.training.augmentation import Augmentation


def test_c8_few_people_shrink_the_batch():
    assert sampling.fit_batch(np.repeat(np.arange(3), 4), 64, 4) == (3, 4)
    assert sampling.fit_batch(np.repeat(np.arange(316), 2), 32, 4) == (16, 2)
    assert sampling.fit_batch(np.repeat(np.arange(300), 20), 32, 4) == (8, 4)


def test_c9_only_people_with_few_images_repeat_them(rng):
    labels = np.repeat(np.arange(4), [1, 2, 4, 9])

    plan = sampling.identity_batches(labels, 4, 4, Length(40), rng)

    for groups in plan.rows.reshape(-1, 4, 4):
        assert sorted(map(tuple, labels[groups])) == [(person,) * 4 for person in range(4)]
        assert all((len(set(group)) == 4) == (labels[group[0]] >= 2) for group in groups)
    assert set(plan.rows.ravel()) == set(range(16))


def test_an_epoch_shows_no_image_twice_and_lengths_are_bounded(rng):
    labels = np.repeat(np.arange(20), 8)
    rows = sampling.identity_batches(labels, 4, 4, Length(1), rng).rows
    assert len(set(rows.ravel())) == rows.size >= 8 * 16
    lengths = [Length(1, min_steps=25), Length(9, max_steps=5), Length(1, 25, 5)]
    assert sampling.identity_batches(labels, 4, 4, Length(1, 999, 0, 3), rng).epochs[-1] == 3
    assert [len(sampling.identity_batches(labels, 4, 4, x, rng).rows) for x in lengths] == [
        25,
        5,
        5,
    ]


@pytest.mark.parametrize(
    "counts", [[200] * 7 + [5], [1000] + [4] * 30, [400, 300, 50, 20, 9, 5, 3, 2, 2, 1]]
)
def test_c35_uneven_people_get_the_promised_steps_and_their_images_are_used(rng, counts):
    labels, settings = np.repeat(np.arange(len(counts)), counts), load_settings("default")
    length = Length(settings.epochs, settings.min_steps, settings.max_steps, settings.max_epochs)
    people, instances = sampling.fit_batch(labels, settings.batch_size, settings.instances)

    rows = sampling.identity_batches(labels, people, instances, length, rng).rows

    assert len(rows) >= 300 and (len(rows) == 300 or len(counts) > 8)
    assert len(np.unique(rows)) > 0.99 * len(labels)
    groups = labels[rows].reshape(-1, people, instances)
    assert (groups == groups[..., :1]).all()
    assert all(len(set(batch)) == people for batch in groups[..., 0])


def test_the_short_last_batch_is_kept(rng):
    plan = sampling.shuffled_batches(10, 4, Length(2), rng)
    assert plan.epochs.tolist() == [1, 1, 1, 2, 2, 2]
    assert sorted(plan.rows[:3].ravel()) == [-1, -1, *range(10)]


def augmented(augmentation, image):
    return np.asarray(
        jax.jit(augmentation)(np.stack([image] * 400), np.arange(400, dtype=np.uint32))
    )


def test_flips_and_crops_are_those_of_the_padded_image(rng):
    image = rng.integers(1, 256, (8, 6, 3), np.uint8)
    padded = [np.pad(x, ((1, 1), (1, 1), (0, 0))) for x in (image, image[:, ::-1])]
    expected = {
        x[top : top + 8, left : left + 6].tobytes()
        for x in padded
        for top in range(3)
        for left in range(3)
    }

    images = augmented(Augmentation(flip=0.5, pad=1, erase=0, colour=0), image)

    assert {np.round((x + 1) * 127.5).astype(np.uint8).tobytes() for x in images} == expected


def test_erasing_puts_noise_into_one_box_of_half_the_images():
    images = augmented(
        Augmentation(flip=0, pad=0, erase=0.5, colour=0), np.full((64, 32, 3), 255, np.uint8)
    )

    boxes = [box for box in (np.abs(images - 1) > 1e-6).any(axis=3) if box.any()]
    assert len(boxes) == pytest.approx(200, abs=35)
    assert all(
        box.sum() == box.any(0).sum() * box.any(1).sum() and 0.015 < box.mean() < 0.36
        for box in boxes
    )
    assert images[np.abs(images - 1) > 1e-6].std() == pytest.approx(1, abs=0.02)


def test_colour_changes_stay_within_their_strength():
    images = augmented(
        Augmentation(flip=0, pad=0, erase=0, colour=0.2), np.full((4, 4, 3), 100, np.uint8)
    )
    gains = (images + 1) * 127.5 / 100
    assert 0.8 * 0.95 <= gains.min() < 0.82 and 1.18 < gains.max() <= 1.2 * 1.05


@pytest.mark.parametrize(("cache_mib", "decoded"), [(0, 12), (1, 11), (8, 6)])
def test_the_cache_decodes_once_within_its_budget(tmp_path, cache_mib, decoded):
    content, reads = save_noise(tmp_path / "a.png").read_bytes(), []
    pixels = TrainingPixels(
        Crops(list("abcdef"), lambda name: reads.append(name) or content), (512, 512), cache_mib
    )
    np.testing.assert_array_equal(pixels[np.arange(6)], pixels[np.arange(6)])
    assert len(reads) == decoded


def test_cycled_batches_give_everyone_a_turn_across_epochs(rng):
    labels = np.repeat(range(6), [2, 4, 4, 5, 9, 50])
    plan = sampling.cycled_batches(labels, 2, 4, 2, Length(3), rng)
    people = labels[plan.rows].reshape(2, 6, 4)
    assert plan.epochs.tolist() == [1, 1, 2, 2, 3, 3] and (people == people[..., :1]).all()
    assert np.sort(people[..., 0]).tolist() == [list(range(6))] * 2
    assert all(len({*rows}) == 4 for rows in plan.rows.reshape(-1, 4) if labels[rows[0]])


def test_an_erased_box_can_have_one_colour():
    augment = Augmentation(0, 0, 1, 0, IMAGENET, 0.4, IMAGENET.mean)
    images = augmented(augment, np.full((64, 32, 3), 255, np.uint8))
    erased = np.isclose(images, IMAGENET.mean).all(axis=-1)
    assert np.allclose(images[~erased], (1 - np.array(IMAGENET.mean)) / IMAGENET.std)
    assert 0.36 < erased.mean(axis=(1, 2)).max() < 0.42
