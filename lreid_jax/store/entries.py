"""A gallery's entries, and how their paths follow links and moves."""

import filecmp
import functools
import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from lreid_jax.runtime import files


class Entry(NamedTuple):
    name: str  # An absolute path or a URL.
    # Another path of the same image, by which it can be erased: where its links lead, or where
    # it would be if it had moved with the gallery.
    alias: str | None = None
    camera: str | None = None
    track: str | None = None
    time: str | float | None = None
    box: tuple[float, ...] | None = None


def absolute(path: files.PathLike) -> str:
    return os.fspath(path).rstrip("/") if files.is_url(path) else os.path.abspath(path)


def resolver(files_too: bool = True) -> Callable[[str], str]:
    """`os.path.realpath` for many absolute names, which resolves each folder once."""
    real_folder = functools.cache(os.path.realpath)

    def resolve(name: str) -> str:
        if files.is_url(name):
            return name
        if files_too and os.path.islink(name):
            return os.path.realpath(name)
        folder, file = os.path.split(name)
        return os.path.join(real_folder(folder), file)

    return resolve


def with_aliases(entries: Iterable[Entry]) -> list[Entry]:
    resolve = resolver()
    return [x if (real := resolve(x.name)) == x.name else x._replace(alias=real) for x in entries]


def moved(entry: Entry, old_home: str, home: str) -> Entry:
    """The entry of a gallery that was moved or copied, with its images or without them."""
    if home == old_home or files.is_url(entry.name):
        return entry
    beside = [
        os.path.normpath(os.path.join(home, os.path.relpath(path, old_home)))
        for path in (entry.name, entry.alias or entry.name)
    ]
    stayed = os.path.isfile(entry.name)
    for path in beside:
        if os.path.isfile(path) and (not stayed or filecmp.cmp(path, entry.name, shallow=False)):
            return with_aliases([entry._replace(name=path, alias=None)])[0]
    return entry if stayed else entry._replace(alias=beside[1])


def at_or_below(entries: Iterable[tuple[int, Entry]], paths: Iterable[str]) -> dict[str, set[int]]:
    """For each absolute path, the ids of the entries that show an image there, by whatever name."""
    resolve, found = resolver(files_too=False), {path: set[int]() for path in paths}
    wanted: dict[str, list[str]] = {}
    for path in found:
        for form in {path, path if files.is_url(path) else os.path.realpath(path)}:
            wanted.setdefault(form, []).append(path)

    @functools.cache
    def folders_asked(folder: str) -> list[str]:
        inside = folders_asked(folder.rpartition("/")[0]) if "/" in folder else []
        return [*wanted.get(folder, ()), *inside]

    by_image: dict[str, list[int]] = {}
    images = {path: set[str]() for path in found}
    for id, entry in entries:
        image = entry.alias or resolve(entry.name)
        by_image.setdefault(image, []).append(id)
        for name in {entry.name, image}:
            for path in (*wanted.get(name, ()), *folders_asked(name.rpartition("/")[0])):
                images[path].add(image)
    return {path: {id for image in own for id in by_image[image]} for path, own in images.items()}
