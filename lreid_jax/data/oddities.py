"""What can be read, but is probably not what the user meant."""

import collections
import re
import statistics
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence

from lreid_jax.runtime.errors import some

SHORTEST_SIDE, LONGEST_ASPECT = 4, 8
SCENE_WIDTH = 320
SCENE_PIXELS, SCENE_TIMES_TYPICAL = 500_000, 25
NAMES_SHOWN = 10


def odd_shapes(names: Sequence[str], sizes: Mapping[int, tuple[int, int]]) -> Iterator[str]:
    """`sizes` holds the width and height of rows of `names`."""
    typical = statistics.median([width * height for width, height in sizes.values()] or [0])
    largest = max(SCENE_PIXELS, SCENE_TIMES_TYPICAL * typical)
    found = collections.defaultdict(list)
    for row, (width, height) in sorted(sizes.items()):
        if min(width, height) < SHORTEST_SIDE:
            kind = "too small to show a person"
        elif max(width, height) > LONGEST_ASPECT * min(width, height):
            kind = "too thin to show a person"
        elif (width >= SCENE_WIDTH and width > height) or width * height > largest:
            kind = "more like a whole scene than a crop of one person"
        else:
            continue
        found[kind].append(f"{names[row]} ({width}x{height})")
    return (f"{kind}: {some(own, NAMES_SHOWN)}" for kind, own in found.items())


def one_picture_as_several(
    names: Sequence[str], identities: Sequence[str], pictures: Mapping[int, bytes]
) -> Iterator[str]:
    rows_of = collections.defaultdict(list)
    for row, picture in sorted(pictures.items()):
        rows_of[picture].append(row)
    by_person = ({identities[row]: names[row] for row in rows[::-1]} for rows in rows_of.values())
    if shared := [f"({some(sorted(own.values()), 8)})" for own in by_person if len(own) > 1]:
        yield f"the same picture is labelled as different people: {some(shared, 3)}"


def similar_labels(kind: str, labels: Iterable[str]) -> Iterator[str]:
    spellings = collections.defaultdict(list)
    for label in sorted(set(labels)):
        words = re.findall(r"\d+|[^\W\d_]+", unicodedata.normalize("NFKC", label).casefold())
        spellings[tuple(word.lstrip("0") for word in words) or label].append(label)
    if similar := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        yield f"labels are text, so these count as different {kind}: {some(similar)}"
