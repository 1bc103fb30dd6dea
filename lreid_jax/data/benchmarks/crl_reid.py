"""CRL-ReID: the people of Market-1501, DukeMTMC-reID and MSMT17, dealt into 5 or 10 steps."""

import re

import numpy as np

from lreid_jax.data.benchmarks.base import OFFICIAL_SPLIT, Benchmark, local_to_part
from lreid_jax.data.dataset import PARTS, Dataset
from lreid_jax.data.folders import Folder
from lreid_jax.data.names import Collector, NamePattern
from lreid_jax.runtime.errors import LreidError

SOURCES = ("market1501", "dukemtmc", "msmt17")
STEP_COUNTS = (5, 10)
NAME = NamePattern(
    r"(?P<identity>\d+)_\d_(?P<camera>\d+)_", "0012_0_03_004.jpg (person 12, camera 3)"
)


def _read(folder: Folder) -> Dataset:
    collector = Collector(folder)
    for part in PARTS:
        collector.add(part, NAME, part, local_to_part)
    return collector.data(OFFICIAL_SPLIT)


def official_step(data: Dataset, folder: Folder, step: int, steps: int) -> np.ndarray:
    """The training rows of a step, from lines such as `step 1: [12, 40]`."""
    path = folder / f"split_{steps}_step.txt"
    lines = [line for line in path.read_text().splitlines() if line.strip()]
    if len(lines) != steps:
        raise LreidError(f"{path} has {len(lines)} steps, not {steps}; restore the official file")
    people = {
        f"train/{int(number)}" for number in re.findall(r"\d+", lines[step - 1].partition(":")[2])
    }
    return data.train[np.array([data.identities[row] in people for row in data.train], bool)]


def dealt_step(data: Dataset, step: int, steps: int) -> np.ndarray:
    """The training rows of a step, where the official files are absent."""
    hand = np.random.default_rng(0).permutation(data.classes)[step - 1 :: steps]
    return data.train[np.isin(data.labels, hand)]


CRL_REID = Benchmark(
    "crl_reid",
    "train/, query/, gallery/ and split_5_step.txt",
    lambda folder: folder.has(*PARTS, "split_5_step.txt"),
    _read,
    ((2494, 59706), (4512, 11351), (4512, 19576)),
)
