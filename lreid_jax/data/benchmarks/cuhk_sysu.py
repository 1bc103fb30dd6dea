"""CUHK-SYSU, a person-search set, as crops. It has no cameras, so the camera rule is off."""

import collections
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from lreid_jax.data.benchmarks.base import Benchmark, local_to_part, read_mat
from lreid_jax.data.benchmarks.market import set_in_market_folders
from lreid_jax.data.crops import decode, encode_png
from lreid_jax.data.dataset import GALLERY, PARTS, QUERY, TRAIN, Dataset, Entry
from lreid_jax.data.folders import Folder
from lreid_jax.data.names import MARKET_FOLDERS, Collector, NamePattern

MIN_CROPS = 4
PROTOCOL = f"one gallery for all queries; training people with at least {MIN_CROPS} crops"
CROP_NAME = NamePattern(r"(?P<identity>\d+)_", "00012_s1234_0000056_0.jpg (person 12)")


class Appearance(NamedTuple):
    identity: str
    scene: str
    box: tuple[int, ...]  # x, y, width, height
    part: str


def _in_own_folders(folder: Folder) -> bool:
    return folder.has(*PARTS) and (folder.has("combine") or "sysu" in folder.path.name.lower())


def _recognise(folder: Folder) -> bool:
    return (
        _in_own_folders(folder)
        or set_in_market_folders(folder) == "cuhk_sysu"
        or (folder.has("Image", "annotation") and Folder(folder / "Image").has("SSM"))
        or (
            folder.has("cropped_images")
            and (folder.has("annotation") or "sysu" in folder.path.name.lower())
        )
    )


def _structs(value: Any) -> list[Any]:
    """SciPy gives an array of one struct as that struct."""
    return [value] if isinstance(value, dict) else list(value)


def _appearance(identity: str, scene: str, box: Any, part: str) -> Appearance:
    return Appearance(str(identity), str(scene), tuple(int(x) for x in np.ravel(box)), part)


def _training(variables: Mapping[str, Any]) -> list[Appearance]:
    found = []
    for person in _structs(variables["Train"]):
        identity, _, appearances = list(person.values())[:3]
        for appearance in _structs(appearances):
            scene, box = list(appearance.values())[:2]
            found.append(_appearance(identity, scene, box, TRAIN))
    return found


def _testing(variables: Mapping[str, Any]) -> list[Appearance]:
    found = []
    for case in _structs(variables["TestG50"]):
        for part, item in [
            (QUERY, case["Query"]),
            *((GALLERY, x) for x in _structs(case["Gallery"])),
        ]:
            if np.size(item["idlocate"]):
                found.append(
                    _appearance(case["Query"]["idname"], item["imname"], item["idlocate"], part)
                )
    return found


def _annotated(folder: Folder) -> list[Appearance]:
    inside = folder / "annotation" / "test" / "train_test"
    found = read_mat(inside / "Train.mat", "the training people", _training)
    found += read_mat(inside / "TestG50.mat", "the test people", _testing)
    return list(dict.fromkeys(found))


def _crop_name(appearance: Appearance) -> str:
    return f"{appearance.scene}#{','.join(map(str, appearance.box))}#{appearance.identity}"


def _read_crop(scenes: epath.Path, name: str) -> bytes:
    scene, box, _ = name.split("#")
    x, y, width, height = map(int, box.split(","))
    return encode_png(decode((scenes / scene).read_bytes()).crop((x, y, x + width, y + height)))


def _collect_named_crops(collector: Collector) -> None:
    """Crops named like p11422_s16929_1.jpg, which only the annotations divide into parts."""
    crops = collections.defaultdict(list)
    for path in collector.images("cropped_images"):
        crops[tuple(path.rpartition("/")[2].split("_")[:2])].append(path)
    parts = {(a.identity, a.scene.partition(".")[0]): a.part for a in _annotated(collector.folder)}
    for (identity, scene), part in parts.items():
        # An annotated crop that is absent stays in, for the check to name.
        paths = crops.get((identity, scene), [f"cropped_images/{identity}_{scene}_1.jpg"])
        collector.entries += [Entry(path, identity, None, part) for path in paths]


def _read(folder: Folder) -> Dataset:
    collector, source = Collector(folder), None
    if _in_own_folders(folder) or folder.has(*MARKET_FOLDERS.values()):
        for part in PARTS:
            inside = part if _in_own_folders(folder) else MARKET_FOLDERS[part]
            collector.add(inside, CROP_NAME, part, local_to_part)
    elif folder.has("cropped_images"):
        _collect_named_crops(collector)
    else:
        collector.entries = [
            Entry(_crop_name(a), a.identity, None, a.part) for a in _annotated(folder)
        ]
        source = functools.partial(_read_crop, Folder(folder / "Image") / "SSM")
    crops = collections.Counter(
        entry.identity for entry in collector.entries if entry.part == TRAIN
    )
    collector.entries = [
        e for e in collector.entries if e.part != TRAIN or crops[e.identity] >= MIN_CROPS
    ]
    data = collector.data(PROTOCOL)
    return data.replace(images=dataclasses.replace(data.images, read=source)) if source else data


CUHK_SYSU = Benchmark(
    "cuhk_sysu",
    "cuhksysu4reid/ with train/, query/ and gallery/; or annotation/ beside Image/ or "
    "cropped_images/",
    _recognise,
    _read,
    ((942, 4374), (2900, 2900), (2900, 5447)),
)
