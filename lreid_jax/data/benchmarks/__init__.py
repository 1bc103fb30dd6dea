"""The benchmarks, and finding them under a folder whatever their wrappers are called."""

import contextlib
from collections.abc import Iterator

from etils import epath

from lreid_jax.data.benchmarks import crl_reid, cuhk03, cuhk_sysu, market, msmt17, small_sets
from lreid_jax.data.benchmarks.base import Benchmark
from lreid_jax.data.folders import Folder
from lreid_jax.data.site import Site
from lreid_jax.errors import LreidError, some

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


def read_found(found: list[Found]) -> Site:
    """Reads the main variant of the one benchmark that was found."""
    if len({family(benchmark.name) for benchmark, _ in found}) > 1:
        places = sorted({str(folder.path) for _, folder in found})
        raise LreidError(f"found several benchmarks ({some(places)}); name the folder of one")
    # The lifelong benchmark uses MSMT17's second version.
    found = sorted(found, key=lambda f: (f[0].variant_of is not None, not msmt17.is_blurred(f[1])))
    benchmark, folder = found[0]
    site = benchmark.read(folder).replace(name=benchmark.name, benchmark=benchmark.name)
    if others := [other.path for same, other in found[1:] if same is benchmark]:
        return site.noting(f"read from {folder.path}, not from {some(others)}")
    return site
