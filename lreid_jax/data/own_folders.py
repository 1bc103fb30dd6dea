"""Users' folder trees: the parts are taken out of each path, and the other levels are read."""

import collections
import statistics
from collections.abc import Iterator, Sequence

from lreid_jax.data import levels, parts
from lreid_jax.data.dataset import GALLERY, QUERY, TRAIN, Dataset, Entry
from lreid_jax.data.folders import Folder
from lreid_jax.data.levels import CAMERA, PERSON, ROLES, Reading
from lreid_jax.data.names import BACKGROUND, JUNK, MARKET_NAME, Collector
from lreid_jax.runtime.errors import LreidError, some

LAYOUT_MARK = "@"  # As in shop@camera/person.
READINGS_SHOWN = 4

Folders = tuple[str, ...]


def read_folder(folder: Folder, layout: Sequence[str] | None = None) -> Dataset:
    """`layout` gives a role to each level that is no part. Without it, the evidence decides."""
    collector = Collector(folder)
    paths = collections.defaultdict(list)
    for path in collector.images("", recurse=True):
        paths[tuple(path.split("/")[:-1])].append(path)
    by_part: dict[str, dict[str, Folders]] = collections.defaultdict(dict)
    for whole, name, rest in _without_parts(collector, {x: x for x in paths}, layout is None):
        by_part[name] |= dict.fromkeys(paths[whole], rest)
    entries = [Entry(path, "", None, part or None) for part in by_part for path in by_part[part]]
    entries, notes = parts.assigned(entries)
    collector.notes += notes

    folders = {path: rest for own in by_part.values() for path, rest in own.items()}
    by_depth: dict[int, list[Entry]] = collections.defaultdict(list)
    for part in dict.fromkeys(entry.part for entry in entries):
        own = [entry for entry in entries if entry.part == part]
        kept = [entry for entry in own if not _is_junk(entry.name, folders[entry.name])]
        collector.note_junk(part, len(own), len(own) - len(kept))
        if kept:
            by_depth[statistics.median_high(len(folders[e.name]) for e in kept)] += kept
    readings = [
        _collect(collector, own, folders, depth, layout, numbers=0 in by_depth)
        for depth, own in by_depth.items()
    ]
    if not any(by_part) and any(entry.part for entry in collector.entries):
        collector.notes.append("identity 0000 is background: it only fills the gallery")
    _settle_cameras(collector)
    collector.drop_background_from_training()
    below = ", not counting the parts' folders" if any(by_part) and any(by_depth) else ""
    reading = "; elsewhere ".join(dict.fromkeys(map(str, readings))) + below
    return collector.data("the folders' split").replace(reading=reading or None)


def _without_parts(
    collector: Collector, folders: dict[Folders, Folders], guess: bool, part: str = "", at: int = 0
) -> Iterator[tuple[Folders, str, Folders]]:
    """Each folder with its part and its other levels. `folders` maps it to those found so far."""
    if not (names := {rest[at] for rest in folders.values() if len(rest) > at}):
        yield from ((whole, part, rest) for whole, rest in folders.items())
        return
    found = sorted(filter(parts.kinds_in, names))
    kinds = {kind for name in found for kind in parts.kinds_in(name)}
    if len(found) < len(names) and (len(found) < 2 or not kinds & {TRAIN, QUERY}):
        if found and guess and not part:
            raise LreidError(
                f"{collector.folder.path} has a subfolder {found[0]} beside "
                f"{some(sorted(names - {*found}), 3)}. If it is a part of the data, sort the "
                "others into parts too. If it is a person or a camera, name the levels, as in "
                f"{collector.folder.path}{LAYOUT_MARK}person or {LAYOUT_MARK}camera/person"
            )
        yield from _without_parts(collector, folders, guess, part, at + 1)
        return
    inside: dict[str, dict[Folders, Folders]] = collections.defaultdict(dict)
    for whole, rest in folders.items():
        name = rest[at] if len(rest) > at else "the images beside them"
        inside[name][whole] = (*rest[:at], *rest[at + 1 :])
    if others := sorted({*inside} - {*found}):
        collector.notes.append(f"read only {', '.join(found)}, not {some(others)}")
    for name in found:
        yield from _without_parts(collector, inside[name], guess, f"{part}/{name}".lstrip("/"), at)


def _is_junk(path: str, folders: Folders) -> bool:
    return JUNK in folders or path.rpartition("/")[2].lower().startswith(f"{JUNK}_c")


def _collect(
    collector: Collector,
    entries: Sequence[Entry],
    folders: dict[str, Folders],
    depth: int,
    layout: Sequence[str] | None,
    numbers: bool,
) -> Reading:
    """Labels the images of the parts that are `depth` folders deep.

    `numbers` says that another part has its people in file names, where 0007 and 7 are one.
    """
    parsed = {entry.name: MARKET_NAME.parse(entry.name) for entry in entries}
    deep = [path for path in parsed if len(folders[path]) >= depth]
    reading = _reading(
        collector, [folders[x][:depth] for x in deep], [parsed[x] for x in deep], layout
    )
    person, camera = reading.levels(PERSON), reading.levels(CAMERA)
    shallow, odd = [], []
    for entry in entries:
        own, name = folders[entry.name], parsed[entry.name]
        if len(own) <= max([-1, *person, *camera]):
            shallow.append(entry.name)
        elif name is None and (not person or (reading.named and not camera)):
            odd.append(entry.name)
        else:
            labels = name if name and reading.named else entry
            identity = "/".join(own[level] for level in person) or labels.identity
            nobody = labels.identity == BACKGROUND and not identity.strip("0")
            if nobody or (numbers and identity.isascii() and identity.isdecimal()):
                identity = str(int(identity))
            part = entry.part or (GALLERY if nobody else None)
            seen_by = "/".join(own[level] for level in camera) or labels.camera
            collector.entries.append(Entry(entry.name, identity, seen_by, part))
    if shallow:
        collector.faults.append(
            f"{some(shallow)}: beside the people's subfolders, so whose they are is unknown; move "
            "them into one or remove them"
        )
    collector.refuse_odd(odd, MARKET_NAME)
    return reading


def _reading(
    collector: Collector,
    folders: Sequence[Folders],
    parsed: Sequence[Entry | None],
    layout: Sequence[str] | None,
) -> Reading:
    place, depth, named = collector.folder.path, len(folders[0]), levels.are_named(parsed)
    if not depth:
        return Reading((), True)
    if layout is not None:
        chosen = Reading(tuple(layout), named)
        if not {*layout} <= {*ROLES} or len(layout) > depth or not chosen.has_people:
            raise LreidError(
                f"{LAYOUT_MARK}{'/'.join(layout)} does not fit {place}; give its {depth} folder "
                f"level(s), not counting parts, one role each of {', '.join(ROLES)}, with person "
                "among them unless the files have Market-style names"
            )
        return chosen
    found = levels.readings(folders, parsed)
    if len(found) == 1:
        return found[0]
    example = "/".join(folders[0])
    if not found and len(set(folders)) == 1:
        return Reading((PERSON,) * depth, named)  # The check says that one person is too few.
    if not found:
        raise LreidError(
            f"no folder level of {place} looks like people, as in {example}: cameras and tracks do "
            "not say who is who. Give a CSV list with the columns path,identity,camera, or name "
            f"the level that holds the people, as in {place}{LAYOUT_MARK}"
            + "/".join([*[CAMERA] * (depth > 1), PERSON])
        )
    choices = [
        f"{place}{LAYOUT_MARK}{'/'.join(x.roles)}  {x}" if x.has_people else f"(not usable)  {x}"
        for x in found[:READINGS_SHOWN]
    ]
    raise LreidError(
        f"the folders of {place}, such as {example}, can be read in more than one way. Choose one "
        "by giving the site in this form:\n  " + "\n  ".join(choices)
    )


def _settle_cameras(collector: Collector) -> None:
    """Training ignores cameras, but a test part that has them for only some images has none."""
    entries = collector.entries
    tested = [entry for entry in entries if entry.part != TRAIN] or entries
    if not any(entry.camera for entry in tested):
        collector.entries = [entry._replace(camera=None) for entry in entries]
    elif without := [entry.name for entry in tested if not entry.camera]:
        collector.faults.append(
            f"{some(without)}: no camera, though other test images have one; lay out all alike"
        )
