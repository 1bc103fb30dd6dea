"""CUHK03 under the new protocol (NP): as folders, as extracted images, or in its HDF5 file."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from etils import epath

from lreid_jax.data.benchmarks.base import Benchmark, Count, read_mat
from lreid_jax.data.benchmarks.market import LAYOUT, collect_market_folders, set_in_market_folders
from lreid_jax.data.crops import Crops, encode_png, files_in
from lreid_jax.data.dataset import PARTS, Dataset, Entry, dataset_of
from lreid_jax.data.folders import Folder


def _archive(folder: Folder) -> epath.Path | None:
    if folder.has("cuhk03_release"):
        folder = Folder(folder / "cuhk03_release")
    return folder / "cuhk-03.mat" if folder.has("cuhk-03.mat") else None


def _recognise(folder: Folder, boxes: str) -> bool:
    if set_in_market_folders(folder) == "cuhk03":
        return ("labeled" in folder.path.name.lower()) == (boxes == "labeled")
    return folder.has(f"images_{boxes}") or _archive(folder) is not None


def _entries(protocol: Mapping[str, Any]) -> list[Entry]:
    entries = []
    for part in PARTS:
        for row in np.atleast_1d(protocol[f"{part}_idx"]):
            name = str(protocol["filelist"][int(row) - 1])
            pair, person, view, _ = name.split("_")
            entries.append(Entry(name, f"{pair}_{person}", view, part))
    return entries


def _archive_reader(path: epath.Path, boxes: str) -> Callable[[str], bytes]:
    import h5py

    archive = h5py.File(path.open("rb"))

    def read(name: str) -> bytes:
        pair, person, _, slot = (int(number) - 1 for number in name.partition(".")[0].split("_"))
        # HDF5 holds MATLAB's arrays with their axes reversed.
        pixels = archive[archive[archive[boxes][0, pair]][slot, person]][()].T
        if pixels.ndim != 3:
            raise ValueError(f"its cell in {path.name} is empty")
        return encode_png(np.ascontiguousarray(pixels))

    return read


def _read(folder: Folder, boxes: str) -> Dataset:
    protocol = f"the new protocol, {boxes} boxes"
    if set_in_market_folders(folder):
        return collect_market_folders(folder).data(protocol)
    entries = read_mat(folder / f"cuhk03_new_protocol_config_{boxes}.mat", "the split", _entries)
    if not folder.has(f"images_{boxes}") and (archive := _archive(folder)):
        source = Crops([], _archive_reader(archive, boxes))
    else:
        source = files_in(folder / f"images_{boxes}", [])
    return dataset_of("cuhk03", source, entries, protocol)


def _benchmark(
    name: str, boxes: str, train: int, gallery: int, variant_of: str | None
) -> Benchmark:
    official: tuple[Count, Count, Count] = ((767, train), (700, 1400), (700, gallery))
    return Benchmark(
        name,
        f"{boxes}/ with {LAYOUT}; or the protocol file beside images_{boxes}/ or cuhk03_release/",
        functools.partial(_recognise, boxes=boxes),
        functools.partial(_read, boxes=boxes),
        official,
        variant_of,
    )


CUHK03 = _benchmark("cuhk03", "detected", 7365, 5332, None)
CUHK03_LABELED = _benchmark("cuhk03_labeled", "labeled", 7368, 5328, CUHK03.name)
