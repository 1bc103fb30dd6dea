"""From what a user types for SITE or IMAGES to the site or the images."""

import functools
import os
from collections.abc import Iterable, Sequence

from lreid_jax.data import benchmarks, drawn, lists, prepared, splitting
from lreid_jax.data.benchmarks import BENCHMARKS, crl_reid
from lreid_jax.data.crops import Crops, files_in, is_image
from lreid_jax.data.dataset import Dataset
from lreid_jax.data.folders import Folder, as_path, list_images
from lreid_jax.data.orders import CRL_STEPS, DU, NO_DUKE, ORDERS
from lreid_jax.data.own_folders import LAYOUT_MARK, read_folder
from lreid_jax.runtime.errors import LreidError, unknown_name
from lreid_jax.runtime.files import PathLike, is_url, named

ImagesLike = PathLike | Iterable[PathLike]
CRL_NAMES = ("crl_reid", f"crl_reid{NO_DUKE}")


class Catalog:
    """Opens datasets by name or path. Benchmarks are looked for under `root`."""

    def __init__(self, root: PathLike, drawn_people: int) -> None:
        self.root, self.drawn_people = as_path(named(root, "data_root")), drawn_people
        self._read: dict[str, Dataset] = {}

    def open(self, data: PathLike) -> Dataset:
        """`data` is a benchmark's name, a drawn site's, a path, PATH@LAYOUT or NAME=PATH."""
        text = named(data, "the site")
        if isinstance(data, str):
            if text in drawn.LOOKS:
                return drawn.drawn_dataset(text, self.drawn_people)
            if text in CRL_STEPS:
                return self._crl_step(text)
            if text in BENCHMARKS or text in CRL_NAMES:
                return self._benchmark(text)
        folder, _, layout = text.rpartition(LAYOUT_MARK)
        for path in (as_path(text), self.root / text):
            if path.exists():
                return open_path(path)
        for path in (as_path(folder), self.root / folder):
            if folder and path.is_dir():
                return open_path(path, layout.split("/"))
        name, _, place = text.partition("=")
        if name and place:
            return self.open(place).replace(name=name)
        if "/" in text or "." in text:
            raise LreidError(f"there is no file or folder {text}; check the path")
        raise unknown_name("dataset or folder", text, [*BENCHMARKS, *drawn.LOOKS, *ORDERS])

    @functools.cached_property
    def _found(self) -> list[benchmarks.Found]:
        if not self.root.is_dir():
            raise LreidError(
                f"there is no folder {self.root}; set --config.data_root to the one that "
                "holds the datasets"
            )
        return list(benchmarks.search(self.root))

    def _places(self, name: str) -> list[benchmarks.Found]:
        return [found for found in self._found if found[0].name == name]

    def _benchmark(self, name: str) -> Dataset:
        if name not in self._read:
            self._read[name] = self._read_benchmark(name)
        return self._read[name]

    def _read_benchmark(self, name: str) -> Dataset:
        if place := prepared.find_prepared(self.root / name):
            return prepared.read_prepared(place).replace(name=name)
        if places := self._places(name):
            return benchmarks.read_found(places)
        if name in CRL_NAMES:
            sources = [x for x in crl_reid.SOURCES if x != DU or not name.endswith(NO_DUKE)]
            data = splitting.pooled(name, [self._benchmark(source) for source in sources])
            return data.replace(protocol=f"not the official test set; {data.protocol}")
        raise LreidError(
            f"{name} is not under {self.root} (looked for a folder that holds "
            f"{BENCHMARKS[name].layout}); unpack it there or set --config.data_root. "
            f"For a site of your own with this name, write ./{name}"
        )

    def _crl_step(self, name: str) -> Dataset:
        source, step, steps = CRL_STEPS[name]
        whole = self._benchmark(source)
        if places := self._places(source):
            rows, protocol = (
                crl_reid.official_step(whole, places[0][1], step, steps),
                "official step",
            )
        else:
            rows, protocol = (
                crl_reid.dealt_step(whole, step, steps),
                "seeded step, not the official one",
            )
        return whole.replace(name=name, train=rows, splits=(), protocol=protocol, benchmark=None)


def open_path(place: PathLike, layout: Sequence[str] | None = None) -> Dataset:
    path = as_path(place)
    if not is_url(path):
        path = as_path(os.path.abspath(path))
    if not path.is_dir():
        return splitting.completed(lists.read_list(path))
    if layout is None and (inner := prepared.find_prepared(path)):
        return prepared.read_prepared(inner)
    if layout is None and (found := list(benchmarks.search(path))):
        data = benchmarks.read_found(found)
        if not benchmarks.only_borrows_layout(data, found):
            return data
    return splitting.completed(read_folder(Folder(path), layout))


def open_images(images: ImagesLike) -> Crops:
    """An image, a folder with its subfolders or a list, sorted by path; or several, in order."""
    given = [images] if isinstance(images, str | os.PathLike) else list(images)
    if not given or not all(isinstance(x, str | os.PathLike) for x in given):
        raise LreidError("give the path of an image, a folder or a list, or a list of such paths")
    return files_in(as_path("."), [name for place in given for name in _image_names(place)])


def _image_names(place: PathLike) -> list[str]:
    path = as_path(named(place, "the images"))
    if not path.exists():
        raise LreidError(f"there is no file or folder {path}; check the path")
    if path.is_dir():
        names = [str(path / name) for name in list_images(path, recurse=True)[0]]
    elif is_image(path.name):
        names = [str(path)]
    else:
        names = [
            name if is_url(name) else str(path.parent / name) for name in lists.read_paths(path)
        ]
    if not names:
        raise LreidError(f"{path} holds no images; give an image, a folder of them or a list")
    return sorted(set(names))
