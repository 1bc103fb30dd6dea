"""Listing folders, local or in a bucket."""

import os
from collections.abc import Iterator

from etils import epath

from lreid_jax.data.crops import is_image
from lreid_jax.data.dataset import MAX_IMAGES
from lreid_jax.runtime.errors import LreidError, some
from lreid_jax.runtime.files import is_url

MAX_DEPTH = 16
# What file servers and archivers put beside the pictures. Some hold thumbnails.
HOUSEKEEPING = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})


def as_path(path: str | os.PathLike[str]) -> epath.Path:
    return epath.Path(os.path.expanduser(path))


def names_in(folder: epath.Path) -> list[str]:
    # etils takes five times as long as the system to list a local folder.
    if is_url(folder):
        return sorted(path.name for path in folder.iterdir())
    return sorted(os.listdir(folder))


def is_subfolder(folder: epath.Path, name: str) -> bool:
    hidden = name.startswith(".") or name in HOUSEKEEPING
    return not hidden and not is_image(name) and (folder / name).is_dir()


class Folder:
    """A folder that is listed once, and whose entries are found in any letter case."""

    def __init__(self, path: epath.Path) -> None:
        self.path = path
        self.names = names_in(path)
        self._spelling = {name.lower(): name for name in self.names}

    def has(self, *names: str) -> bool:
        return all(name.lower() in self._spelling for name in names)

    def spell(self, name: str) -> str:
        return self._spelling.get(name.lower(), name)

    def __truediv__(self, name: str) -> epath.Path:
        return self.path / self.spell(name)

    def subfolders(self) -> list[str]:
        return [name for name in self.names if is_subfolder(self.path, name)]


def list_images(
    root: epath.Path, inside: str = "", recurse: bool = False
) -> tuple[list[str], list[str]]:
    """The images in `root / inside` and the names of everything else, relative to `root`."""
    images: list[str] = []
    ignored: list[str] = []
    for path, name in _walk(root, f"{inside}/" if inside else "", MAX_DEPTH if recurse else None):
        (images if is_image(name) else ignored).append(path)
        if len(images) > MAX_IMAGES:
            raise LreidError(f"{root} holds over {MAX_IMAGES:,} images, the limit; divide it")
    return sorted(images), ignored


def _walk(root: epath.Path, prefix: str, depth: int | None) -> Iterator[tuple[str, str]]:
    folder = root / prefix
    for name in names_in(folder):
        if depth is None or not is_subfolder(folder, name):
            yield prefix + name, name
        elif depth == 0:
            raise LreidError(
                f"{folder} lies over {MAX_DEPTH} folders deep; does a link form a loop?"
            )
        else:
            yield from _walk(root, f"{prefix}{name}/", depth - 1)


def ignored_note(ignored: list[str]) -> tuple[str, ...]:
    if not ignored:
        return ()
    return (f"ignored {len(ignored):,} hidden or non-image file(s): {some(ignored, 3)}",)
