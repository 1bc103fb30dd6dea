"""What each level of a folder tree stands for: people, cameras or neither.

A level's names and the file names below it narrow down its possible roles. Every reading that
remains is listed, and a tree is read only if there is just one.
"""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lreid_jax.data.dataset import Entry

PERSON, CAMERA, TRACK, OTHER = ROLES = ("person", "camera", "track", "other")
NUMBER = r"[ _.-]?\d+"
PLACES = "door|entrance|entry|exit|gate|till|checkout|lobby|corridor|hallway|parking|stairs"
HINTS = {
    PERSON: rf"(person|people|pedestrian|ped|pid|id|identity|subject|p){NUMBER}",
    CAMERA: rf"(camera|cam|cctv|channel|ch|view|c){NUMBER}|cam(era)?([ _-][a-z]+|[a-z])"
    rf"|[a-z]+[ _-]cam(era)?|([a-z]+[ _-])?({PLACES})({NUMBER})?",
    TRACK: rf"(tracklet|track|trk|t|sequence|seq|clip|video|walk|take)([ _-]?id)?({NUMBER})+",
    OTHER: rf"(day|session|batch){NUMBER}|20\d\d-\d\d-\d\d.*",
}
HINTED_SHARE = 0.8
NAMES_A_CAMERA = re.compile(r"(?<![a-z])cam(era)?[ _-]?\d", re.IGNORECASE)
# Users move a few misfiled images by hand, so folders and file names need not agree wholly.
MOST_FOLDERS_PER_ID, MOST_IDS_PER_FOLDER = 1.25, 2
ORDINALS = ("first", "second", "third", "fourth", "fifth")

Column = Sequence[str | None]


class Reading(NamedTuple):
    """Whatever no level gives comes from Market-style file names, if the files have such."""

    roles: tuple[str, ...]
    named: bool

    @property
    def has_people(self) -> bool:
        return self.named or PERSON in self.roles

    def levels(self, role: str) -> list[int]:
        return [level for level, own in enumerate(self.roles) if own == role]

    def __str__(self) -> str:
        def source(role: str, unit: str = "") -> str:
            found = [ORDINALS[x] if x < 5 else f"{x + 1}th" for x in self.levels(role)]
            return f"the {' and '.join(found)}{unit}" if found else "the file names"

        if not self.has_people:
            return f"tracks from {source(TRACK, ' folder level')}, which do not say who is who"
        unit = "" if PERSON in self.roles else " folder level"
        has_cameras = self.named or CAMERA in self.roles
        cameras = f"cameras from {source(CAMERA, unit)}" if has_cameras else "no cameras"
        return f"people from {source(PERSON, ' folder level')}, {cameras}"


def are_named(parsed: Sequence[Entry | None]) -> bool:
    """By the majority, so that one odd file decides nothing."""
    return 2 * parsed.count(None) < len(parsed)


def readings(folders: Sequence[tuple[str, ...]], parsed: Sequence[Entry | None]) -> list[Reading]:
    """The likeliest first. Each image has its folders, equally many, and its name's labels."""
    named = are_named(parsed)
    rows = {
        (*own, *((entry.identity, entry.camera) if entry else (None, None)))
        for own, entry in zip(folders, parsed, strict=True)
    }
    *columns, ids, cameras = zip(*rows, strict=True)
    known = [
        _hinted(column) or (named and _agreeing(column, ids, cameras)) or None for column in columns
    ]
    found = []
    for person in _person_levels(columns, known, named):
        people = ids if person is None else columns[person]
        camera_levels: list[int | None] = [x for x, role in enumerate(known) if role == CAMERA]
        if named:
            agreeing = [x for x in camera_levels if x is not None and _same(columns[x], cameras)]
            camera_levels = [*agreeing[:1]] or [None, *camera_levels]
        elif not camera_levels:
            free = [x for x, role in enumerate(known) if role is None and x != person]
            camera_levels = [*(x for x in free if _crossed(columns[x], people)), None]
        for camera in camera_levels:
            roles = [
                {person: PERSON, camera: CAMERA}.get(x, OTHER if x < (person or 0) else TRACK)
                for x in range(len(columns))
            ]
            found.append(Reading(tuple(roles), named))
            if person is not None and not (named and _same(people, ids)):
                found += _numbered_locally(found[-1], columns, known, person)
    return list(dict.fromkeys(found))


def _count(*columns: Column) -> int:
    return len({row for row in zip(*columns, strict=True) if None not in row})


def _same(first: Column, second: Column) -> bool:
    return _count(first) == _count(second) == _count(first, second)


def _crossed(cameras: Column, people: Column) -> bool:
    """Cameras see several people, and people pass several cameras."""
    pairs = _count(cameras, people)
    return pairs >= 1.5 * _count(cameras) and pairs > _count(people)


def _hinted(column: Column) -> str | None:
    names = set(map(str, column))
    for role, pattern in HINTS.items():
        fitting = sum(bool(re.fullmatch(pattern, name, re.IGNORECASE)) for name in names)
        if fitting >= HINTED_SHARE * len(names):
            return role
    return OTHER if len(names) == 1 else None


def _agreeing(column: Column, ids: Column, cameras: Column) -> str | None:
    pairs = _count(column, ids)
    if _same(column, cameras) and pairs > _count(column):
        return CAMERA
    if pairs <= min(MOST_FOLDERS_PER_ID * _count(ids), MOST_IDS_PER_FOLDER * _count(column)):
        return PERSON
    return None


def _person_levels(
    columns: Sequence[Column], known: Sequence[str | None], named: bool
) -> list[int | None]:
    """None stands for the file names."""
    if PERSON in known:
        return [level for level, role in enumerate(known) if role == PERSON]
    levels: list[int] = []
    for level, column in enumerate(columns):
        if known[level] or any(NAMES_A_CAMERA.search(str(name)) for name in set(column)):
            continue
        # Many folders that each hold a few of their own are people with their tracks.
        if not any(
            _count(columns[upper], column) == _count(column) <= _count(columns[upper]) ** 2
            for upper in levels
        ):
            levels.append(level)
    return [*([None] if named else []), *sorted(levels, key=lambda x: -_count(columns[x]))]


def _numbered_locally(
    reading: Reading, columns: Sequence[Column], known: Sequence[str | None], person: int
) -> Iterator[Reading]:
    """A number that recurs in several folders may have been counted anew in each."""
    people = columns[person]
    if not any(re.search(r"\d", str(name)) for name in set(people)):
        return
    for level, role in itertools.islice(enumerate(reading.roles), person):
        if _count(columns[level], people) == _count(people):
            continue
        roles = list(reading.roles)
        if role != CAMERA:
            roles[level] = PERSON
        else:
            seen = collections.defaultdict(set)
            for camera, name in zip(columns[level], people, strict=True):
                seen[camera].add(name)
            # A tracker would not end at the same number in every camera.
            if known[person] or len(set(map(frozenset, seen.values()))) == 1:
                continue
            roles[person] = TRACK
        yield reading._replace(roles=tuple(roles))
