"""The seven sets that lifelong papers use as unseen domains."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from lreid_jax.data.benchmarks.base import OFFICIAL_SPLIT, Benchmark, read_mat
from lreid_jax.data.dataset import (
    GALLERY,
    QUERY,
    TRAIN,
    Dataset,
    Entry,
    Split,
    as_rows,
    natural_key,
)
from lreid_jax.data.folders import Folder
from lreid_jax.data.names import BACKGROUND, Collector, NamePattern, mostly
from lreid_jax.data.sampling import rows_by_label

DRAWS = 10
SEEDED = f"{DRAWS} seeded halves"
PRID_SHARED = 200  # Higher numbers are different people in the two cameras.

# The image and its angle of view; the person, the camera and more.
VIPER_NAME = re.compile(r"\d{3}_(0|45|90|135|180)\.bmp", re.IGNORECASE)
GRID_NAME = re.compile(r"\d{4}_\d(_\d+)+\.jpeg", re.IGNORECASE)
PRID_NAME = NamePattern(r"person_(?P<identity>\d+)\.", "person_0001.png")
SHOT_NAME = NamePattern(r"(?P<identity>\d{4})(?P<camera>\d{3})\.", "0001002.png (person 1, shot 2)")
FIELDS_NAME = NamePattern(r"(?P<identity>\d+)_(?P<camera>\d+)", "0001_2_x.jpg (person 1, camera 2)")
FIRST_FIELD_NAME = NamePattern(r"(?P<identity>\d+)_", "001_00005.png (person 1)")


def _drawn_halves(people: Iterable[str]) -> list[set[str]]:
    """The training people of each draw."""
    ordered, rng = sorted(set(people), key=natural_key), np.random.default_rng(0)
    draws = (rng.permutation(len(ordered))[: len(ordered) // 2] for _ in range(DRAWS))
    return [{ordered[index] for index in draw} for draw in draws]


def _with_splits(
    data: Dataset, halves: list[set[str]], splits_of: Callable[[np.ndarray], Iterable[Split]]
) -> Dataset:
    """`splits_of` turns the rows outside one training half into its splits."""
    training = [np.array([person in half for person in data.identities], bool) for half in halves]
    splits = tuple(split for mask in training for split in splits_of(np.flatnonzero(~mask)))
    return data.replace(train=np.flatnonzero(training[0]), splits=splits)


def _both_directions(data: Dataset) -> Dataset:
    first_view = np.array(data.cameras or []) == "a"

    def splits_of(rows: np.ndarray) -> list[Split]:
        a, b = rows[first_view[rows]], rows[~first_view[rows]]
        return [Split(a, b), Split(b, a)]

    return _with_splits(data, _drawn_halves(data.identities), splits_of)


def _probe_against_gallery(data: Dataset, halves: list[set[str]]) -> Dataset:
    """Takes each training half out of the split that the folders give."""
    parts = data.parts
    return _with_splits(
        data,
        halves,
        lambda rows: [Split(*(np.intersect1d(rows, parts[p]) for p in (QUERY, GALLERY)))],
    )


def _read_viper(folder: Folder) -> Dataset:
    collector = Collector(folder)
    views = {camera: collector.images(f"cam_{camera}") for camera in "ab"}
    for camera, paths in views.items():
        collector.entries += [Entry(path, str(index), camera) for index, path in enumerate(paths)]
    if len(views["a"]) != len(views["b"]):
        collector.faults.append(
            f"cam_a has {len(views['a'])} images and cam_b {len(views['b'])}, but people "
            "are paired "
            "by position; restore the missing files"
        )
    return _both_directions(collector.data(f"{SEEDED}, each in both directions"))


def _read_cuhk01(folder: Folder) -> Dataset:
    collector = Collector(folder)
    collector.add(
        "", SHOT_NAME, change=lambda e: e._replace(camera="a" if e.camera in ("1", "2") else "b")
    )
    return _both_directions(collector.data(f"{SEEDED}, each in both directions"))


def _read_prid(folder: Folder) -> Dataset:
    collector = Collector(Folder(folder / "single_shot"))
    collector.add("cam_a", PRID_NAME, QUERY, lambda entry: entry._replace(camera="a"))
    collector.entries = [entry for entry in collector.entries if int(entry.identity) <= PRID_SHARED]
    halves = _drawn_halves(entry.identity for entry in collector.entries)
    collector.add("cam_b", PRID_NAME, GALLERY, lambda entry: entry._replace(camera="b"))
    return _probe_against_gallery(collector.data(f"{SEEDED}, camera A against B"), halves)


def _grid_halves(variables: Mapping[str, Any]) -> list[set[str]]:
    return [
        {str(int(x)) for x in np.ravel(list(split.values())[2])}
        for split in variables["trainIdxAll"]
    ]


def _read_grid(folder: Folder) -> Dataset:
    collector = Collector(folder)
    collector.add("probe", FIELDS_NAME, QUERY)
    collector.add("gallery", FIELDS_NAME, GALLERY)
    if folder.has("features_and_partitions.mat"):
        halves = read_mat(folder / "features_and_partitions.mat", "the splits", _grid_halves)
        return _probe_against_gallery(collector.data("the official splits"), halves)
    halves = _drawn_halves(
        entry.identity for entry in collector.entries if entry.identity != BACKGROUND
    )
    protocol = f"{SEEDED}, not the official splits (features_and_partitions.mat is absent)"
    return _probe_against_gallery(collector.data(protocol), halves)


def _read_ilids(folder: Folder) -> Dataset:
    collector = Collector(folder)
    collector.add("Persons", SHOT_NAME)
    data = collector.data(f"{SEEDED}, one query and one gallery image per person")
    rng = np.random.default_rng(1)

    def splits_of(rows: np.ndarray) -> list[Split]:
        pairs = [
            rng.permutation(rows[own])[:2]
            for own in rows_by_label(data.people[rows])
            if len(own) > 1
        ]
        return [Split(as_rows(pair[0] for pair in pairs), as_rows(pair[1] for pair in pairs))]

    return _with_splits(data, _drawn_halves(data.identities), splits_of)


def _read_cuhk02(folder: Folder) -> Dataset:
    collector = Collector(folder)
    for pair in ("P1", "P2", "P3", "P4", "P5"):
        views = Folder(folder / pair)
        for view, test_part in (("cam1", QUERY), ("cam2", GALLERY)):
            paths = collector.images(f"{folder.spell(pair)}/{views.spell(view)}")
            collector.entries += [
                entry._replace(identity=f"{pair}/{entry.identity}", camera=view)
                for entry in collector.parse(
                    paths, FIRST_FIELD_NAME, test_part if pair == "P5" else TRAIN
                )
            ]
    return collector.data("P1 to P4 train, P5 tests")


def _read_sensereid(folder: Folder) -> Dataset:
    collector = Collector(folder)
    collector.add("test_probe", FIELDS_NAME, QUERY)
    collector.add("test_gallery", FIELDS_NAME, GALLERY)
    return collector.data(OFFICIAL_SPLIT)


def _is_viper(folder: Folder) -> bool:
    return folder.has("cam_a", "cam_b") and (
        "viper" in folder.path.name.lower()
        or mostly(Folder(folder / "cam_a").names, VIPER_NAME.fullmatch)
    )


def _is_grid(folder: Folder) -> bool:
    return folder.has("probe", "gallery") and mostly(
        Folder(folder / "probe").names, GRID_NAME.fullmatch
    )


VIPER = Benchmark(
    "viper", "cam_a/ and cam_b/", _is_viper, _read_viper, ((316, 632), (316, 316), (316, 316))
)
PRID = Benchmark(
    "prid",
    "single_shot/ with cam_a/ and cam_b/",
    lambda folder: folder.has("single_shot"),
    _read_prid,
    ((100, 200), (100, 100), (649, 649)),
)
GRID = Benchmark(
    "grid", "probe/ and gallery/", _is_grid, _read_grid, ((125, 250), (125, 125), (126, 900))
)
ILIDS = Benchmark(
    "ilids",
    "Persons/",
    lambda folder: (
        folder.has("Persons") and mostly(Folder(folder / "Persons").names, SHOT_NAME.parse)
    ),
    _read_ilids,
    ((59, None), (60, 60), (60, 60)),
)
CUHK01 = Benchmark(
    "cuhk01",
    "images named like 0001001.png, and is called campus",
    lambda folder: (
        folder.path.name.lower() in ("campus", "cuhk01") and mostly(folder.names, SHOT_NAME.parse)
    ),
    _read_cuhk01,
    ((485, 1940), (486, 972), (486, 972)),
)
CUHK02 = Benchmark(
    "cuhk02",
    "P1/ to P5/, each with cam1/ and cam2/",
    lambda folder: (
        folder.has("P1", "P2", "P3", "P4", "P5")
        and not folder.has("P6")
        and (views := Folder(folder / "P5")).has("cam1", "cam2")
        and mostly(Folder(views / "cam1").names, FIRST_FIELD_NAME.parse)
    ),
    _read_cuhk02,
    ((1577, 6308), (239, 478), (239, 478)),
)
SENSEREID = Benchmark(
    "sensereid",
    "test_probe/ and test_gallery/",
    lambda folder: folder.has("test_probe", "test_gallery"),
    _read_sensereid,
    ((0, 0), (522, 1040), (1717, 3388)),
)
