"""Folder trees as people keep them. Reading one opens no image, so the files are empty."""

import itertools

import numpy as np
import pytest
from helpers import save_noise, write_tree

import lreid_jax
from lreid_jax.data.catalog import Catalog
from lreid_jax.runtime.errors import LreidError

EVERYONE, TRAINED, TESTED = range(1, 9), range(1, 7), (7, 8)


def paths(form, people=EVERYONE, cameras=(1, 2)):
    return [form.format(p=p, c=c, s=s) for p in people for c in cameras for s in (1, 2)]


def read(root, names, layout=""):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return Catalog(".", 0).open(f"{root}{layout}")


def counts(data):
    assert data.faults == ()
    return len(set(data.identities)), len(set(data.cameras or ()))


@pytest.mark.parametrize("above", ["", "train/", "export/images/"])
@pytest.mark.parametrize(
    ("form", "cameras"),
    [
        ("cam0{c}/person0{p}/{s}.jpg", 2),
        ("cam{c}/{p:04d}/{s}.jpg", 2),
        ("{p:04d}/Camera_{c}/{s}.jpg", 2),
        ("door{c}/id_{p}/track{s}/a.jpg", 2),
        ("cam{c}/{p:04d}_c{c}s1_{s}.jpg", 2),
        ("{p}/{p:04d}_c{c}s1_{s}.jpg", 2),
        ("{p:04d}/track_{c}/{s}.jpg", 0),
        ("name{p}/{p}{c}/{s}.jpg", 0),
    ],
)
def test_c42_each_level_is_read_for_what_it_is(tmp_path, above, form, cameras):
    assert counts(read(tmp_path, paths(above + form))) == (8, cameras)


def test_c42_the_check_shows_its_reading(tmp_path):
    found = lreid_jax.check(write_tree(tmp_path, paths("cam0{c}/person0{p}/{s}.png")))
    assert found["reading"] == "people from the second folder level, cameras from the first"


@pytest.mark.parametrize(
    ("form", "choices"),
    [
        ("{p:04d}/{c}/{s}.jpg", {"@person/camera": (8, 2), "@person/track": (8, 0)}),
        ("x{c}/{p:04d}/{s}.jpg", {"@camera/person": (8, 2), "@other/person": (8, 0)}),
        ("day{c}/person{p}/{s}.jpg", {"@other/person": (8, 0), "@person/person": (16, 0)}),
    ],
)
def test_c42_two_readings_are_both_shown_and_either_can_be_chosen(tmp_path, form, choices):
    with pytest.raises(LreidError, match="more than one way") as refusal:
        read(tmp_path, paths(form))
    for layout, expected in choices.items():
        assert f"{tmp_path}{layout}  people from" in str(refusal.value)
        assert counts(read(tmp_path, [], layout)) == expected


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (paths("cam{c}/{p}_{s}.jpg"), "no folder level .* looks like people"),
        (paths("cam{c}/track{p}/{s}.jpg"), "no folder level .* looks like people"),
        (paths("person{p}_cam{c}/{s}.jpg"), "no folder level .* looks like people"),
        (paths("cam{c}/{p}/{s}.jpg")[:-2], "tracks from the second folder level"),
        (["gallery/anna/1.jpg", "lobby/anna/1.jpg", "yard/bo/1.jpg"], "subfolder gallery beside"),
    ],
)
def test_cameras_and_tracks_are_never_taken_for_people(tmp_path, names, cause):
    with pytest.raises(LreidError, match=cause):
        read(tmp_path, names)


@pytest.mark.parametrize("layout", ["@person/camera/track", "@camera/track", "@people"])
def test_a_layout_that_does_not_fit_is_refused(tmp_path, layout):
    with pytest.raises(LreidError, match="does not fit"):
        read(tmp_path, paths("{p}/{c}/{s}.jpg"), layout)


def test_c36_one_odd_file_does_not_turn_the_cameras_off(tmp_path):
    data = read(tmp_path, [*paths("{p}/{p:04d}_c{c}s1_{s}.jpg"), "3/extra.png"])
    assert data.cameras is not None and data.faults[0].startswith("3/extra.png: not named like")


def test_c43_junk_is_dropped_from_person_folders(model, tmp_path):
    query = save_noise(tmp_path / "t/query/0007/0007_c1s1_000001_00.jpg", seed=1)
    save_noise(tmp_path / "t/gallery/0007/0007_c2s1_000001_00.jpg")
    save_noise(tmp_path / "t/gallery/-1/-1_c2s1_000002_00.jpg", seed=1)
    assert lreid_jax.evaluate(model, query.parents[2])["mAP"] == 100

    every = paths("{p:04d}/{p:04d}_c{c}s1_{s}.jpg", TRAINED)
    sides = {"train_all": every, "val": every[::4], "train": sorted({*every} - {*every[::4]})}
    data = read(tmp_path / "t", [f"{side}/{name}" for side in sides for name in sides[side]])
    assert [len(rows) for rows in data.parts.values()] == [24, 1, 1] and data.faults == ()
    assert all(data.images.names[row].startswith("train_all/") for row in data.train)


@pytest.mark.parametrize(
    ("others", "note"),
    [
        ({"val/query": (TESTED, [1]), "val/gallery": (TESTED, [2])}, "the tests use val/"),
        ({"test": (TESTED, [1, 2])}, None),
        ({"Test": (TESTED, [1, 2]), "val": ([9], [1, 2])}, "left out the 4 image(s) of val"),
        ({"valid": (TESTED, [1, 2])}, "the tests use valid"),
        ({"image_query": (TESTED, [1]), "image_test": (TESTED, [2])}, None),
        ({"test/probe": (TESTED, [1]), "test/gallery": (TESTED, [2])}, None),
    ],
)
@pytest.mark.parametrize("form", ["{p:04d}_c{c}_{s}.png", "{p}/cam{c}/{s}.png"])
def test_c44_the_usual_parts_are_read(tmp_path, others, note, form):
    for part, (people, cameras) in ({"train": (TRAINED, [1, 2])} | others).items():
        for name in paths(form, people, cameras):
            save_noise(tmp_path / part / name, seed=list(f"{part}/{name}".encode()))
    found = lreid_jax.check(tmp_path)
    assert (found["errors"], found["warnings"], found["cameras"]) == ([], [], 2)
    assert [(x["people"], x["images"]) for x in found["counts"].values()] == [
        (6, 24),
        (2, 4),
        (2, 4),
    ]
    assert [note in line for line in found["notes"]] == ([True] if note else [])


SPELLINGS = {
    "person": ["person{:02d}", "id_{}", "{:04d}", "{}", "name{}x"],
    "camera": ["cam{}", "Camera {}", "c{}", "{}", "place{}x"],
    "track": ["track{}", "t{:03d}", "{}", "{:05d}"],
}


def partition(labels):
    first = {}
    return [first.setdefault(label, len(first)) for label in labels]


def random_tree(rng):
    """Each path with its part, person and camera."""
    levels = ["person", *(x for x in ("part", "camera", "track") if rng.random() < 0.6)]
    levels = [str(level) for level in rng.permutation(levels)]
    spelling = {level: rng.choice(forms) for level, forms in SPELLINGS.items()}
    people, cameras, tracks = rng.integers((6, 2, 2), (14, 5, 4)).tolist()
    counted_anew, market_names, numbers = rng.random() < 0.5, rng.random() < 0.25, itertools.count()
    truth = {}
    for person, camera, track in np.ndindex(people, cameras, tracks):
        if camera > 1 and rng.random() < 0.3:
            continue
        values = {"person": person + 1, "camera": camera + 1}
        values["track"] = track + 1 if counted_anew else next(numbers)
        names = {level: spelling[level].format(value) for level, value in values.items()}
        names["part"] = "test" if person < 3 else "train"
        file = f"{person + 1:04d}_c{camera + 1}_{track}" if market_names else f"f{camera}{track}"
        path = "/".join([*(names[level] for level in levels), f"{file}.jpg"])
        seen_by = camera if market_names or "camera" in levels else None
        truth[path] = names["part"] if "part" in levels else None, person, seen_by
    return truth


def test_a_random_tree_is_read_right_or_refused(tmp_path):
    outcomes = []
    for seed in range(300):
        truth = random_tree(np.random.default_rng(seed))
        try:
            data = read(tmp_path / str(seed), truth)
        except LreidError:
            outcomes.append(False)
            continue
        parts, people, cameras = zip(*(truth[name] for name in data.images.names), strict=True)
        example = seed, data.images.names[0], data.reading
        assert (len(people), data.faults) == (len(truth), ()), example
        assert partition(data.identities) == partition(people), example
        assert partition(data.cameras or [None] * len(people)) == partition(cameras), example
        assert parts[0] is None or [*data.train] == [x for x, p in enumerate(parts) if p == "train"]
        outcomes.append(True)
    assert np.mean(outcomes) > 0.5  # Bare numbers name about half of the levels.
