"""MSMT17, versions 1 and 2."""

import functools
import re

from lreid_jax.data.benchmarks.base import OFFICIAL_SPLIT, Benchmark, local_to_part
from lreid_jax.data.dataset import GALLERY, QUERY, TRAIN, Dataset, Entry
from lreid_jax.data.folders import Folder
from lreid_jax.data.names import Collector
from lreid_jax.runtime.errors import some

LAYOUT = "list_train.txt, list_query.txt, list_gallery.txt and the image folders"
LINE = re.compile(r"(?P<path>(?:\S+/)?\d+_\d+_(?P<camera>\d+)_\S+)\s+(?P<identity>\d+)")


def is_blurred(folder: Folder) -> bool:
    return folder.has("mask_train_v2") or folder.has("mask_test_v2")


def _recognise(folder: Folder) -> bool:
    return folder.has("list_train.txt", "list_query.txt", "list_gallery.txt")


def _read(folder: Folder, with_val: bool) -> Dataset:
    collector = Collector(folder)
    lists = {"train": TRAIN, "query": QUERY, "gallery": GALLERY} | (
        {"val": TRAIN} if with_val else {}
    )
    for name, part in lists.items():
        side = "train" if part == TRAIN else "test"
        inside = folder.spell(f"mask_{side}_v2" if is_blurred(folder) else side)
        text = (folder / f"list_{name}.txt").read_bytes().decode("utf-8-sig", "replace")
        odd = []
        for number, line in enumerate(text.splitlines(), start=1):
            if match := LINE.fullmatch(line.strip()):
                identity, camera = (str(int(match[group])) for group in ("identity", "camera"))
                entry = Entry(f"{inside}/{match['path']}", identity, camera, part)
                collector.entries.append(local_to_part(entry))
            elif line.strip():
                odd.append(number)
        if odd:
            collector.faults.append(
                f"list_{name}.txt, line {some(odd)}: not like "
                "'0000/0000_000_01_0303morning_0008_0.jpg 0'; restore the official list"
            )
    version = "V2 (blurred faces)" if is_blurred(folder) else "V1"
    return collector.data(f"{OFFICIAL_SPLIT} of {version}, {'with' if with_val else 'without'} val")


MSMT17 = Benchmark(
    "msmt17",
    LAYOUT,
    _recognise,
    functools.partial(_read, with_val=False),
    ((1041, 30248), (3060, 11659), (3060, 82161)),
)
MSMT17_WITH_VAL = Benchmark(
    "msmt17_with_val",
    f"list_val.txt, {LAYOUT}",
    lambda folder: _recognise(folder) and folder.has("list_val.txt"),
    functools.partial(_read, with_val=True),
    ((1041, 32621), (3060, 11659), (3060, 82161)),
    variant_of=MSMT17.name,
)
