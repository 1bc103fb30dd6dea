import os
import shutil
import sys

import numpy as np
import pytest
from helpers import run_process, save_noise, write_tree

import lreid_jax
from lreid_jax.data import splitting
from lreid_jax.data.catalog import open_path
from lreid_jax.data.crops import Crops
from lreid_jax.data.dataset import Entry, dataset_of
from lreid_jax.evaluation.ranking import matches, rank
from lreid_jax.evaluation.scores import labels_of
from lreid_jax.runtime.errors import LreidError


def market_tree(root, query, gallery, train=()):
    (root / "bounding_box_train").mkdir(parents=True)
    parts = {"bounding_box_train": train, "query": query, "bounding_box_test": gallery}
    return write_tree(
        root, [f"{folder}/{name}" for folder, names in parts.items() for name in names]
    )


def ranked(site, distance_of):
    query, gallery = site.splits[0]
    row = [distance_of[site.images.names[i].rpartition("/")[2]] for i in gallery]
    return rank(np.array([row]), labels_of(site, query, True), labels_of(site, gallery, True))


def named(people, cameras=(1, 2), shots=2):
    return [f"{p:04d}_c{c}s1_{s}.jpg" for p in people for c in cameras for s in range(shots)]


def test_c1_camera_numbers_have_any_length(tmp_path):
    gallery = {"0001_c12_00.jpg": 0.1, "0002_c3_00.jpg": 0.2, "0001_c2_00.jpg": 0.3}
    result = ranked(open_path(market_tree(tmp_path, ["0001_c1_00.jpg"], gallery)), gallery)
    assert (result.mean_ap, result.cmc(1)) == pytest.approx((5 / 6, 1))


def test_c2_other_files_are_reported_as_ignored(tmp_path):
    write_tree(tmp_path, ["0001_c1s1_000151_00.jpg", "0002_c1s1_000301_00.jpg.jpg"])
    for name in ("Thumbs.db", ".DS_Store"):
        (tmp_path / name).write_bytes(b"x")
    site = open_path(tmp_path)
    assert site.identities == ["1", "2"]
    assert site.notes == ("ignored 2 hidden or non-image file(s): .DS_Store, Thumbs.db",)


def test_c3_an_odd_name_is_shown_with_the_pattern_and_the_way_out(tmp_path):
    (error,) = lreid_jax.check(write_tree(tmp_path, [*named(range(1, 6)), "c2_014_90.png"]))[
        "errors"
    ]
    assert all(part in error for part in ("c2_014_90.png", "0002_c1s1_000451_03.jpg", "CSV list"))


def test_c4_junk_is_dropped_and_background_stays(tmp_path):
    gallery = {
        "-1_c2s1_000001_00.jpg": 0.1,
        "0000_c2s1_000002_00.jpg": 0.2,
        "0001_c2s1_000003_00.jpg": 0.3,
    }
    site = open_path(market_tree(tmp_path, ["0001_c1s1_000004_00.jpg"], gallery, named([0, 5, 6])))
    result = ranked(site, gallery)
    assert (result.mean_ap, result.cmc(1), result.cmc(2)) == (0.5, 0, 1)
    assert "gallery: 3 images, 2 after dropping 1 junk" in site.notes[0]
    assert {site.identities[row] for row in site.train} == {"5", "6"}


def test_c5_every_damaged_file_is_named_in_one_run(tmp_path):
    site = write_tree(tmp_path / "site", named([1, 2]))
    whole = save_noise(site / "0001_c1s1_cut.jpg", size=(64, 128)).read_bytes()
    (site / "0001_c1s1_cut.jpg").write_bytes(whole[: len(whole) // 2])
    (site / "0002_c1s1_empty.jpg").write_bytes(b"")

    assert lreid_jax.check(site)["unreadable"] == ["0001_c1s1_cut.jpg", "0002_c1s1_empty.jpg"]
    with pytest.raises(LreidError, match=r"(?s)cut\.jpg.*empty\.jpg.*skip_unreadable"):
        lreid_jax.learn(tmp_path / "model", site, "shop", config="tiny")
    learned = lreid_jax.learn(
        tmp_path / "model",
        site,
        "shop",
        config="tiny",
        overrides={"skip_unreadable": True, "max_steps": 2},
    )
    assert learned["images"] == 8


def test_c7_classes_follow_the_identities_whatever_the_hash_seed_or_listing(tmp_path, monkeypatch):
    write_tree(tmp_path, [f"{person}/{shot}.png" for person in (769, 3, 122) for shot in range(4)])
    code = (
        f"from lreid_jax.data.catalog import *; s = open_path({str(tmp_path)!r}); "
        "print(sorted(set(zip(s.labels.tolist(), s.identities))))"
    )
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        assert (
            run_process(sys.executable, "-c", code).stdout == "[(0, '3'), (1, '122'), (2, '769')]\n"
        )
    site, listdir = open_path(tmp_path), os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listdir(path)[::-1])
    again = open_path(tmp_path)
    assert (again.images.names, again.labels.tolist()) == (site.images.names, site.labels.tolist())
    assert splitting.pooled("both", [site, again]).classes == 6


def test_c8_a_single_person_is_refused(tmp_path):
    assert (
        "1 found for training, at least 2 needed"
        in lreid_jax.check(write_tree(tmp_path, named([1])))["errors"][0]
    )


def test_c10_one_camera_is_named_as_the_cause_before_training(tmp_path):
    site = write_tree(tmp_path / "site", named(range(1, 9), cameras=[1], shots=3))
    with pytest.raises(LreidError, match=r"query's own camera.*--config.camera_rule=false"):
        lreid_jax.learn(tmp_path / "model", site, "shop", config="tiny")
    assert list(tmp_path.iterdir()) == [site]
    assert lreid_jax.check(site, overrides={"camera_rule": False})["errors"] == []


def test_c12_skipped_queries_are_counted_with_the_reason(tmp_path):
    site = market_tree(tmp_path, named([1, 2, 9], [1], 1), named([1, 2], [2]))
    assert "1 of 3 queries skipped, having no match" in lreid_jax.check(site)["warnings"][0]


def test_c23_the_fingerprint_follows_pixels_not_places(tmp_path):
    first = write_tree(tmp_path / "first", named(range(1, 6)))
    second = shutil.copytree(first, tmp_path / "second")
    assert lreid_jax.check(first)["fingerprint"] == lreid_jax.check(second)["fingerprint"]
    save_noise(second / "0001_c1s1_0.jpg", seed=1)
    assert lreid_jax.check(first)["fingerprint"] != lreid_jax.check(second)["fingerprint"]


def test_c40_what_is_no_crop_of_a_person_is_pointed_out(tmp_path):
    write_tree(tmp_path, named(range(1, 6)))
    for name, size in {
        "scene.jpg": (1920, 1080),
        "dot.png": (1, 1),
        "strip.png": (10000, 20),
    }.items():
        save_noise(tmp_path / f"0001_c1_{name}", size=size)
    assert lreid_jax.check(tmp_path)["warnings"] == [
        "too small to show a person: 0001_c1_dot.png (1x1)",
        "more like a whole scene than a crop of one person: 0001_c1_scene.jpg (1920x1080)",
        "too thin to show a person: 0001_c1_strip.png (10000x20)",
    ]


def test_c40_one_picture_as_eight_people_is_pointed_out(tmp_path):
    for name in named(range(1, 9)):
        save_noise(tmp_path / "train" / name, seed=1)
    (warning,) = lreid_jax.check(tmp_path)["warnings"]
    assert "labelled as different people" in warning and warning.count("_c1s1_0.jpg") == 8


def test_a_person_or_picture_on_both_sides_is_refused(tmp_path):
    site = market_tree(tmp_path, named([1, 2], [1]), named([1, 2], [2]), named([2, 3, 4], [3]))
    save_noise(site / "query/0001_c1_x.png", seed=1)
    save_noise(site / "bounding_box_train/0003_c3_x.bmp", seed=1)
    person, picture = lreid_jax.check(site)["errors"]
    assert "same person" in person and ": 2;" in person
    assert "0003_c3_x.bmp = query/0001_c1_x.png" in picture


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (
            ["anna/1.png", "anna/2.png", "bo/1.png", "stray.png"],
            "stray.png: beside the people's subfolders",
        ),
        (["anna/1.png", "bo/1.png"], "every training person has one image"),
        ([], "no labelled images"),
    ],
)
def test_folders_that_mislead_are_refused(tmp_path, names, cause):
    assert cause in lreid_jax.check(write_tree(tmp_path, names))["errors"][0]


def unsplit(entries):
    return splitting.completed(dataset_of("site", Crops([], None), entries, ""))


@pytest.mark.parametrize("seed", range(10))
def test_a_made_split_is_by_identity_and_every_query_has_a_match(seed):
    rng = np.random.default_rng(seed)
    site = unsplit(
        Entry(str(i), str(rng.integers(40)), str(rng.integers(3)) if seed % 2 else None)
        for i in range(120)
    )

    (split,) = site.splits
    assert sorted(np.concatenate([site.train, *split])) == list(range(120))
    assert not set(site.people[site.train]) & set(site.people[site.test])
    assert set(site.people[split.query]) == set(site.people[split.gallery])
    assert all(len(right) for right, _ in matches(*(labels_of(site, rows, True) for rows in split)))


def test_validation_people_come_out_of_training(drawn):
    whole = open_path(drawn / "street")
    site = splitting.for_validation(whole, 5)
    assert site.classes == 11 and len(set(site.people[site.test])) == 5
    assert sorted([*site.train, *site.test]) == whole.train.tolist()
