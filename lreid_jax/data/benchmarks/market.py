"""Market-1501 and DukeMTMC-reID, and the three folders that other sets borrow from them."""

import re

from lreid_jax.data.benchmarks.base import OFFICIAL_SPLIT, Benchmark
from lreid_jax.data.dataset import GALLERY, Dataset
from lreid_jax.data.folders import Folder
from lreid_jax.data.names import MARKET_FOLDERS, MARKET_NAME, Collector, mostly

LAYOUT = "bounding_box_train/, query/ and bounding_box_test/"
# The sets in these folders are told apart by the folder's name or its parent's, or else by
# their file names.
FOLDER_HINTS = {
    "cuhk03": "cuhk.?03|^detected$|^labeled$",
    "cuhk_sysu": "cuhk.?sysu",
    "dukemtmc": "dukemtmc",
    "market1501": "market.?1501",
}
FILE_HINTS = {"market1501": r"_c\ds\d_\d{6}_\d\d\.", "dukemtmc": r"_c\d_f\d{7}\."}


def set_named_by(folder: Folder) -> str | None:
    for wrapper in (folder.path.name, folder.path.parent.name):
        for name, hint in FOLDER_HINTS.items():
            if re.search(hint, wrapper, re.IGNORECASE):
                return name
    return None


def set_in_market_folders(folder: Folder) -> str | None:
    if not folder.has(*MARKET_FOLDERS.values()):
        return None
    if name := set_named_by(folder):
        return name
    queries = Folder(folder / "query").names
    return next(
        (x for x, hint in FILE_HINTS.items() if mostly(queries, re.compile(hint).search)), None
    )


def collect_market_folders(folder: Folder) -> Collector:
    collector = Collector(folder)
    for part, inside in MARKET_FOLDERS.items():
        collector.add(inside, MARKET_NAME, part)
    collector.drop_background_from_training()
    return collector


def _read(folder: Folder) -> Dataset:
    return collect_market_folders(folder).data(OFFICIAL_SPLIT)


def _read_with_distractors(folder: Folder) -> Dataset:
    collector = collect_market_folders(folder)
    collector.add("images", MARKET_NAME, GALLERY)
    return collector.data(f"{OFFICIAL_SPLIT}, with the 500,000 extra distractors")


MARKET = Benchmark(
    "market1501",
    LAYOUT,
    lambda folder: set_in_market_folders(folder) == "market1501",
    _read,
    ((751, 12936), (750, 3368), (751, 15913)),
)
MARKET_500K = Benchmark(
    "market1501_500k",
    f"images/, {LAYOUT}",
    lambda folder: folder.has("images") and MARKET.recognise(folder),
    _read_with_distractors,
    ((751, 12936), (750, 3368), (751, None)),
    variant_of=MARKET.name,
)
DUKE = Benchmark(
    "dukemtmc",
    LAYOUT,
    lambda folder: set_in_market_folders(folder) == "dukemtmc",
    _read,
    ((702, 16522), (702, 2228), (1110, 17661)),
)
