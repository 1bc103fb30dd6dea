"""From what a user types for SITE or IMAGES to the site or the images."""

import functools
import os

from lreid_jax.data import benchmarks, drawn, lists, prepared, splitting
from lreid_jax.data.benchmarks import BENCHMARKS, crl_reid
from lreid_jax.data.folders import Folder, as_path, list_images
from lreid_jax.data.images import Images, files_in, is_image
from lreid_jax.data.orders import CRL_STEPS, DU, NO_DUKE, ORDERS
from lreid_jax.data.own_folders import read_folder
from lreid_jax.data.site import Site
from lreid_jax.errors import LreidError, unknown_name
from lreid_jax.files import is_url

PathLike = str | os.PathLike[str]
CRL_NAMES = ("crl_reid", f"crl_reid{NO_DUKE}")


class Catalog:
    """Opens sites by name or path. Benchmarks are looked for under `root`."""

    def __init__(self, root: PathLike, drawn_people: int) -> None:
        self.root, self.drawn_people = as_path(root), drawn_people
        self._read: dict[str, Site] = {}

    def open(self, site: PathLike) -> Site:
        """`site` is a benchmark's name, a drawn site's, a path, or NAME=PATH."""
        text = os.fspath(site)
        if isinstance(site, str):
            if text in drawn.LOOKS:
                return drawn.drawn_site(text, self.drawn_people)
            if text in CRL_STEPS:
                return self._crl_step(text)
            if text in BENCHMARKS or text in CRL_NAMES:
                return self._benchmark(text)
        for path in (as_path(text), self.root / text):
            if text and path.exists():
                return open_path(path)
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

    def _benchmark(self, name: str) -> Site:
        if name not in self._read:
            self._read[name] = self._read_benchmark(name)
        return self._read[name]

    def _read_benchmark(self, name: str) -> Site:
        if place := prepared.find_prepared(self.root / name):
            return prepared.read_prepared(place).replace(name=name)
        if places := self._places(name):
            return benchmarks.read_found(places)
        if name in CRL_NAMES:
            sources = [x for x in crl_reid.SOURCES if x != DU or not name.endswith(NO_DUKE)]
            site = splitting.pooled(name, [self._benchmark(source) for source in sources])
            return site.replace(protocol=f"not the official test set; {site.protocol}")
        raise LreidError(
            f"{name} is not under {self.root} (looked for a folder that holds "
            f"{BENCHMARKS[name].layout}); unpack it there or set --config.data_root. "
            f"For a site of your own with this name, write ./{name}"
        )

    def _crl_step(self, name: str) -> Site:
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


def open_path(site: PathLike) -> Site:
    path = as_path(site)
    if not is_url(path):
        path = as_path(os.path.abspath(path))
    if not path.is_dir():
        return splitting.split_by_identity(lists.read_list(path))
    if place := prepared.find_prepared(path):
        return prepared.read_prepared(place)
    if found := list(benchmarks.search(path)):
        return benchmarks.read_found(found)
    return splitting.split_by_identity(read_folder(Folder(path)))


def open_images(images: PathLike) -> Images:
    """An image, a folder with its subfolders, or a list. Names are sorted paths from here."""
    path = as_path(images)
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
    return files_in(as_path("."), sorted(set(names)))
