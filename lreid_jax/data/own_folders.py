"""Users' folders: a subfolder per person or Market-style names, whole or already split."""

from lreid_jax.data.folders import Folder
from lreid_jax.data.names import BACKGROUND, MARKET_FOLDERS, MARKET_NAME, Collector
from lreid_jax.data.site import GALLERY, PARTS, Entry, Site
from lreid_jax.errors import LreidError, some

# A subfolder with one of these names is no person.
PART_OF_FOLDER = {part: part for part in PARTS} | {
    name: part for part, name in MARKET_FOLDERS.items()
}
UNCLEAR_PARTS = ("test", "val", "valid", "validation", "probe")


def read_folder(folder: Folder) -> Site:
    collector = Collector(folder)
    subfolders = folder.subfolders()
    if unclear := [name for name in subfolders if name.lower() in UNCLEAR_PARTS]:
        raise LreidError(
            f"{folder.path} has a subfolder {unclear[0]}, which is neither a person nor a part we "
            "know; use train, query and gallery, or a CSV list with a split column"
        )
    parts = {
        name: PART_OF_FOLDER[name.lower()] for name in subfolders if name.lower() in PART_OF_FOLDER
    }
    for inside, part in parts.items() or [("", None)]:
        _collect(collector, inside, part)
    if parts and (others := [name for name in folder.names if name not in parts]):
        collector.notes.append(f"read only {', '.join(parts)}, not {some(others)}")
    if not all(entry.camera for entry in collector.entries):
        collector.entries = [entry._replace(camera=None) for entry in collector.entries]
    collector.drop_background_from_training()
    return collector.site("the folders' split")


def _collect(collector: Collector, inside: str, part: str | None) -> None:
    paths = collector.images(inside, recurse=True)
    person_of = {
        path: path[len(inside) :].lstrip("/").rpartition("/")[0].partition("/")[0] for path in paths
    }
    loose = [path for path, person in person_of.items() if not person]
    if len(loose) == len(paths):
        entries = collector.parse(paths, MARKET_NAME, part)
        if part is None and any(entry.identity == BACKGROUND for entry in entries):
            collector.notes.append("identity 0000 is background: it only fills the gallery")
            entries = [e._replace(part=GALLERY) if e.identity == BACKGROUND else e for e in entries]
        collector.entries += entries
        return
    if loose:
        collector.faults.append(
            f"{some(loose)}: beside the people's subfolders, so whose they are is unknown; move "
            "them into one or remove them"
        )
    named = {path: MARKET_NAME.parse(path) for path, person in person_of.items() if person}
    if all(named.values()):
        identities = {(person_of[path], entry.identity) for path, entry in named.items() if entry}
        if len(identities) > 2 * len({person for person, _ in identities}):
            collector.faults.append(
                "the file names give several people to each subfolder, so the subfolders do not "
                "look like people; put the images into one folder, or give a CSV list"
            )
    collector.entries += [
        Entry(path, person_of[path], entry and entry.camera, part) for path, entry in named.items()
    ]
