"""The benchmarks, and finding them under a folder whatever their wrappers are called."""

import contextlib
import math
from collections.abc import Iterator

from etils import epath

from lreid_jax.data.benchmarks import crl_reid, cuhk03, cuhk_sysu, market, msmt17, small_sets
from lreid_jax.data.benchmarks.base import OFFICIAL_SPLIT, Benchmark
from lreid_jax.data.dataset import Dataset
from lreid_jax.data.folders import Folder
from lreid_jax.runtime.errors import LreidError, some

BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (
        market.MARKET,
        cuhk_sysu.CUHK_SYSU,
        market.DUKE,
        msmt17.MSMT17,
        cuhk03.CUHK03,
        small_sets.VIPER,
        small_sets.PRID,
        small_sets.GRID,
        small_sets.ILIDS,
        small_sets.CUHK01,
        small_sets.CUHK02,
        small_sets.SENSEREID,
        crl_reid.CRL_REID,
        market.MARKET_500K,
        msmt17.MSMT17_WITH_VAL,
        cuhk03.CUHK03_LABELED,
    )
}

SEARCH_DEPTH = 4
# A folder with more entries holds pictures or people, not datasets.
MAX_WRAPPER_ENTRIES = 300

Found = tuple[Benchmark, Folder]


def family(name: str) -> str:
    """Variants of one benchmark share their people."""
    return (BENCHMARKS[name].variant_of or name) if name in BENCHMARKS else name


def search(root: epath.Path, depth: int = SEARCH_DEPTH) -> Iterator[Found]:
    """Every benchmark at or below `root`."""
    folder = Folder(root)
    found = []
    for benchmark in BENCHMARKS.values():
        with contextlib.suppress(NotADirectoryError):  # A file with a marker's name.
            if benchmark.recognise(folder):
                found.append((benchmark, folder))
    yield from found
    if not found and depth and len(folder.names) <= MAX_WRAPPER_ENTRIES:
        for name in folder.subfolders():
            with contextlib.suppress(PermissionError):
                yield from search(root / name, depth - 1)


def read_found(found: list[Found]) -> Dataset:
    """Reads the main variant of the one benchmark that was found, from its best copy."""
    if len({family(benchmark.name) for benchmark, _ in found}) > 1:
        places = sorted({str(folder.path) for _, folder in found})
        raise LreidError(f"found several benchmarks ({some(places)}); name the folder of one")
    benchmark = min((x for x, _ in found), key=lambda x: x.variant_of is not None)
    copies = {folder: benchmark.read(folder) for same, folder in found if same is benchmark}
    # Sets such as Occluded-Duke borrow a benchmark's names. The lifelong papers use MSMT17 V2.
    best, *others = sorted(
        copies,
        key=lambda x: (
            benchmark.distance(copies[x]) if benchmark.resembles(copies[x]) else math.inf,
            not msmt17.is_blurred(x),
            "occlu" in x.path.name.lower(),
            market.set_named_by(x) is None,
        ),
    )
    data = copies[best].replace(name=benchmark.name, benchmark=benchmark.name)
    if not benchmark.resembles(data):
        data = data.replace(protocol=data.protocol.replace(OFFICIAL_SPLIT, "the folders' split"))
    if others:
        return data.noting(f"read from {best.path}, not from {some([x.path for x in others])}")
    return data


def is_official(data: Dataset) -> bool:
    return data.benchmark is not None and BENCHMARKS[data.benchmark].resembles(data)


def only_borrows_layout(data: Dataset, found: list[Found]) -> bool:
    """Many users keep their own data in Market's three folders, under Market's file names."""
    return not is_official(data) and all(
        market.set_in_market_folders(folder) and not market.set_named_by(folder)
        for _, folder in found
    )
