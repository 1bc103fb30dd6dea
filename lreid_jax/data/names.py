"""Labels that are written into file names."""

import dataclasses
import re
from collections.abc import Callable, Collection

from lreid_jax.data.crops import files_in, is_image
from lreid_jax.data.dataset import GALLERY, QUERY, TRAIN, Dataset, Entry, dataset_of
from lreid_jax.data.folders import Folder, ignored_note, list_images
from lreid_jax.runtime.errors import some

JUNK, BACKGROUND = "-1", "0"
MARKET_FOLDERS = {TRAIN: "bounding_box_train", QUERY: "query", GALLERY: "bounding_box_test"}


@dataclasses.dataclass(frozen=True)
class NamePattern:
    """A regular expression with the group `identity` and perhaps `camera`, both numbers."""

    expression: str
    example: str

    def parse(self, path: str) -> Entry | None:
        match = re.match(self.expression, path.rpartition("/")[2], re.IGNORECASE | re.ASCII)
        if match is None:
            return None
        labels = {group: str(int(text)) for group, text in match.groupdict().items()}
        return Entry(path, labels.get("identity", ""), labels.get("camera"))


MARKET_NAME = NamePattern(
    r"(?P<identity>-1|\d+)_c(?P<camera>\d+)", "0002_c1s1_000451_03.jpg (person 2, camera 1)"
)


def mostly(names: Collection[str], accept: Callable[[str], object]) -> bool:
    """By the majority of the images among `names`, so that one odd file decides nothing."""
    images = list(filter(is_image, names))
    return sum(bool(accept(name)) for name in images) > len(images) / 2


@dataclasses.dataclass
class Collector:
    """Gathers a dataset's entries from its folders, and all that was ignored or not understood."""

    folder: Folder
    entries: list[Entry] = dataclasses.field(default_factory=list)
    ignored: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    faults: list[str] = dataclasses.field(default_factory=list)

    def images(self, inside: str, recurse: bool = False) -> list[str]:
        images, ignored = list_images(self.folder.path, self.folder.spell(inside), recurse)
        self.ignored += ignored
        return images

    def parse(self, paths: list[str], pattern: NamePattern, part: str | None = None) -> list[Entry]:
        parsed = {path: pattern.parse(path) for path in paths}
        self.refuse_odd([path for path, entry in parsed.items() if entry is None], pattern)
        named = [entry._replace(part=part) for entry in parsed.values() if entry]
        entries = [entry for entry in named if entry.identity != JUNK]
        self.note_junk(part, len(paths), len(named) - len(entries))
        return entries

    def refuse_odd(self, paths: list[str], pattern: NamePattern) -> None:
        if paths:
            self.faults.append(
                f"{some(paths)}: not named like {pattern.example}; rename or remove, or give a "
                "CSV list with the columns path,identity in place of the folder"
            )

    def note_junk(self, part: str | None, images: int, junk: int) -> None:
        if junk:
            self.notes.append(
                f"{part or 'folder'}: {images:,} images, {images - junk:,} after dropping "
                f"{junk:,} junk images (identity -1)"
            )

    def add(
        self,
        inside: str,
        pattern: NamePattern,
        part: str | None = None,
        change: Callable[[Entry], Entry] = lambda entry: entry,
    ) -> None:
        self.entries += map(change, self.parse(self.images(inside), pattern, part))

    def drop_background_from_training(self) -> None:
        """Identity 0000 is nobody, wherever it fills the gallery but is never asked for."""
        parts = {entry.part for entry in self.entries if entry.identity == BACKGROUND}
        if parts == {TRAIN, GALLERY}:
            self.entries = [e for e in self.entries if (e.identity, e.part) != (BACKGROUND, TRAIN)]
            self.notes.append("identity 0000 is background, and was left out of training")

    def data(self, protocol: str) -> Dataset:
        data = dataset_of(
            self.folder.path.name, files_in(self.folder.path, []), self.entries, protocol
        )
        return data.replace(faults=tuple(self.faults)).noting(
            *self.notes, *ignored_note(self.ignored)
        )
