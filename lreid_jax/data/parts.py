"""The names that people give to the parts of a dataset, in folders and in a list's column."""

import collections
import functools
import re
from collections.abc import Sequence

from lreid_jax.data.dataset import GALLERY, QUERY, TRAIN, Entry

TRAIN_ALL, VAL, TEST = "train_all", "val", "test"
WORDS = {
    TRAIN_ALL: "train_?(?:all|val)",
    TRAIN: "train|training",
    VAL: "val|valid|validation",
    TEST: "test|testing|eval",
    QUERY: "query|queries|probes?",
    GALLERY: "gallery",
}
FILLERS = "bounding_box|images?|imgs?|set|data"
WORD = "|".join(f"(?P<{kind}>{spellings})" for kind, spellings in WORDS.items())
NAME = re.compile(rf"(?:(?:{FILLERS}|{'|'.join(WORDS.values())})_?)+")


@functools.lru_cache(maxsize=1024)
def kinds_in(name: str) -> frozenset[str]:
    """The keys of `WORDS` that a name such as "val/query" or "bounding_box_test" is made of."""
    plain = re.sub("[ /-]", "_", name.casefold())
    found = re.finditer(WORD, plain) if len(plain) < 64 and NAME.fullmatch(plain) else ()
    return frozenset(str(match.lastgroup) for match in found)


def assigned(entries: Sequence[Entry]) -> tuple[list[Entry], list[str]]:
    """Turns the parts as they are named into train, query and gallery, with notes on the rest."""
    counts = collections.Counter(entry.part for entry in entries if entry.part)
    sides = {
        name: next((side for side in (TRAIN_ALL, TRAIN, VAL) if side in kinds_in(name)), TEST)
        for name in counts
    }
    training = TRAIN_ALL if TRAIN_ALL in sides.values() else TRAIN
    testing = TEST if TEST in sides.values() else VAL
    tested = {name: kinds_in(name) & {QUERY, GALLERY} for name in counts if sides[name] == testing}
    if {QUERY, GALLERY} <= set().union(*tested.values()):  # Then a plain test part repeats them.
        tested = {name: roles for name, roles in tested.items() if roles}
    part_of: dict[str | None, str | None] = {None: None}
    part_of |= {name: TRAIN for name in counts if sides[name] == training}
    part_of |= {name: QUERY if QUERY in roles else GALLERY for name, roles in tested.items()}
    used = ", ".join(name for name in counts if name in part_of)
    notes = [
        f"left out the {count:,} image(s) of {name}, and used {used}"
        for name, count in counts.items()
        if name not in part_of
    ]
    if tested and testing == VAL:
        notes.append(f"there is no test part, so the tests use {', '.join(tested)}")
    return [e._replace(part=part_of[e.part]) for e in entries if e.part in part_of], notes
