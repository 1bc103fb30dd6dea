"""Finds every problem of a site in one pass, before any long work."""

import collections
import dataclasses
import hashlib
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from lreid_jax.data import oddities
from lreid_jax.data.benchmarks import BENCHMARKS, is_official
from lreid_jax.data.crops import Crops
from lreid_jax.data.dataset import GALLERY, QUERY, Dataset, Rows, as_rows
from lreid_jax.data.loading import THREADS
from lreid_jax.data.splitting import without_rows
from lreid_jax.evaluation.ranking import matches, why_unmatched
from lreid_jax.evaluation.scores import labels_of
from lreid_jax.runtime import progress
from lreid_jax.runtime.errors import Damaged, LreidError, some

IMAGES_PER_TASK = 64
MIN_PEOPLE = 2
ERRORS_SHOWN = 10
SKIP_HINT = "--config.skip_unreadable=true leaves such images out"


class Scan(NamedTuple):
    files: dict[int, bytes]  # Digests of the readable rows' bytes,
    pictures: dict[int, bytes]  # and of their pixels.
    sizes: dict[int, tuple[int, int]]
    unreadable: dict[int, str]


@dataclasses.dataclass(frozen=True)
class Report:
    """What a check found. Errors stop training; warnings and notes do not."""

    data: Dataset  # Without its unreadable images.
    counts: dict[str, dict[str, int | None]]
    fingerprint: str
    unreadable: list[str]
    errors: list[str]
    warnings: list[str]
    pictures: dict[int, bytes] = dataclasses.field(default_factory=dict)  # As in `Scan`.

    def summary(self) -> dict[str, Any]:
        return {
            "site": self.data.name,
            "benchmark": self.data.benchmark,
            "protocol": self.data.protocol,
            "reading": self.data.reading,
            "cameras": len(set(self.data.cameras or ()) - {""}),
            "counts": self.counts,
            "fingerprint": self.fingerprint,
            "unreadable": self.unreadable,
            "errors": self.errors,
            "warnings": self.warnings,
            "notes": [
                *self.data.notes,
                *oddities.similar_labels("identities", self.data.identities),
            ],
        }

    def accept(self) -> "Report":
        """Refuses a site with errors, and passes on the warnings of any other."""
        if self.errors:
            lines = self.errors[:ERRORS_SHOWN]
            if len(self.errors) > ERRORS_SHOWN:
                lines.append(f"{len(self.errors):,} in all, which `lreid check` lists")
            raise LreidError(f"{self.data.name}: " + "\n  ".join(lines))
        for warning in self.warnings:
            progress.say(f"{self.data.name}: warning: {warning}")
        return self


def scan(images: Crops, rows: Rows, label: str) -> Scan:
    """Decodes every one of `rows`."""
    found = Scan({}, {}, {}, {})

    def look_at(start: int) -> None:
        for row in rows[start : start + IMAGES_PER_TASK].tolist():
            try:
                content = images.content(row)
                picture = images.open(row, 256, content)
            except Damaged:
                raise
            except LreidError as error:
                found.unreadable[row] = str(error)
            else:
                found.files[row] = hashlib.sha256(content).digest()[:16]
                found.pictures[row] = hashlib.sha256(picture.tobytes()).digest()[:16]
                width, height = (round(side * picture.info["shrunk"]) for side in picture.size)
                found.sizes[row] = width, height

    starts = range(0, len(rows), IMAGES_PER_TASK)
    with ThreadPoolExecutor(THREADS) as pool:
        collections.deque(progress.bar(pool.map(look_at, starts), label, len(starts), "batch"), 0)
    return found


def readable_images(images: Crops, skip_unreadable: bool) -> Crops:
    found = scan(images, np.arange(len(images)), "checking images")
    causes = [cause for _, cause in sorted(found.unreadable.items())]
    if causes and not (skip_unreadable and found.files):
        raise LreidError(
            "\n  ".join([*causes[:ERRORS_SHOWN], f"{len(causes):,} in all; {SKIP_HINT}"])
        )
    if causes:
        progress.say(f"warning: skipped {len(causes):,} unreadable image(s)")
    for warning in oddities.odd_shapes(images.names, found.sizes):
        progress.say(f"warning: {warning}")
    return images.take(sorted(found.files))


def check_dataset(
    data: Dataset,
    camera_rule: bool = True,
    skip_unreadable: bool = False,
    whole: Dataset | None = None,
) -> Report:
    """Checks the images that `data` uses. `whole` is the dataset it was cut from, if any."""
    found = scan(data.images, np.union1d(data.train, data.test), f"{data.name}: checking")
    unreadable = sorted(found.unreadable)
    errors, warnings = list(data.faults), []
    if unreadable and skip_unreadable:
        warnings.append(f"skipped {len(unreadable):,} unreadable image(s)")
    elif unreadable:
        errors += [found.unreadable[row] for row in unreadable]
        errors[-1] += f" ({SKIP_HINT})"
    usable = without_rows(data, as_rows(unreadable))
    labelled = usable if skip_unreadable else data
    warnings += _count_differences(whole or data)
    # An official split is what everyone else is scored on, so its flaws are only pointed out.
    (warnings if is_official(whole or data) else errors).extend(_leaks(labelled, found))
    warnings += _repeated_pictures(usable, found)
    warnings += oddities.one_picture_as_several(data.images.names, data.identities, found.pictures)
    warnings += oddities.odd_shapes(data.images.names, found.sizes)
    warnings += oddities.similar_labels("cameras", data.cameras or ())
    errors += _too_few(labelled)
    for fatal, message in _unmatched(labelled, camera_rule):
        (errors if fatal else warnings).append(message)
    names = [data.images.names[row] for row in unreadable]
    return Report(
        usable,
        _counts(labelled, whole is None),
        _fingerprint(usable, found),
        names,
        errors,
        warnings,
        found.pictures,
    )


def _counts(data: Dataset, with_official: bool) -> dict[str, dict[str, int | None]]:
    counts: dict[str, dict[str, int | None]] = {
        part: {"people": len(np.unique(data.people[rows])), "images": len(rows)}
        for part, rows in data.parts.items()
    }
    if with_official and data.benchmark:
        for count, (people, images) in zip(
            counts.values(), BENCHMARKS[data.benchmark].official, strict=True
        ):
            count |= {"official_people": people, "official_images": images}
    return counts


def _count_differences(data: Dataset) -> Iterator[str]:
    differences = [
        f"{count[kind]:,} {part} {kind}, not {official:,}"
        for part, count in _counts(data, True).items()
        for kind in ("people", "images")
        if (official := count.get(f"official_{kind}")) not in (None, count[kind])
    ]
    if differences:
        yield (
            f"it differs from the official set ({'; '.join(differences)}), so scores may not "
            "compare with published ones"
        )


def _shared_pictures(data: Dataset, found: Scan, first: Rows, second: Rows) -> list[str]:
    seen = {found.pictures[row]: row for row in first.tolist() if row in found.pictures}
    twins = ((seen.get(found.pictures.get(row, b"")), row) for row in second.tolist())
    return [f"{data.images.names[a]} = {data.images.names[b]}" for a, b in twins if a is not None]


def _leaks(data: Dataset, found: Scan) -> Iterator[str]:
    tested = np.concatenate([data.parts[QUERY], data.parts[GALLERY]])
    both = tested[np.isin(data.people[tested], data.people[data.train])]
    if people := list(dict.fromkeys(data.identities[row] for row in both)):
        yield (
            f"the same person is in training and test, which inflates scores: {some(people)}; "
            "keep each person on one side"
        )
    if twins := _shared_pictures(data, found, data.train, tested):
        yield (
            f"the same picture is in training and test, which inflates scores: {some(twins)}; "
            "remove one of each pair"
        )


def _repeated_pictures(data: Dataset, found: Scan) -> Iterator[str]:
    if twins := _shared_pictures(data, found, data.parts[QUERY], data.parts[GALLERY]):
        yield f"{len(twins):,} query picture(s) are also in the gallery: {some(twins, 2)}"


def _too_few(data: Dataset) -> Iterator[str]:
    if not len(data.train) and not len(data.test):
        yield "no labelled images; give a subfolder per person, Market-style names or a CSV list"
    elif 0 < data.classes < MIN_PEOPLE:
        yield (
            f"too few people: {data.classes} found for training, at least {MIN_PEOPLE} needed; "
            "add more"
        )
    elif data.classes and data.classes == len(data.train):
        yield "every training person has one image, so nothing shows who is the same; add more"


def _unmatched(data: Dataset, camera_rule: bool) -> Iterator[tuple[bool, str]]:
    """Whether it is fatal, and the message."""
    for index, split in enumerate(data.splits):
        query, gallery = (labels_of(data, rows, camera_rule) for rows in split)
        lost = split.query[np.array([not len(right) for right, _ in matches(query, gallery)], bool)]
        if not len(split.query):
            yield True, "no test person has two images, so there is no query; add more"
        elif len(lost) == len(split.query):
            yield True, why_unmatched(query, gallery)
            return
        elif len(lost) and index == 0:
            where = "from another camera " if query.cameras is not None else ""
            yield (
                False,
                (
                    f"{len(lost):,} of {len(split.query):,} queries skipped, having no "
                    f"match {where}in "
                    f"the gallery: {some([data.images.names[row] for row in lost], 3)}"
                ),
            )


def _fingerprint(data: Dataset, found: Scan) -> str:
    """Of the files' bytes, labels and roles, but not of where they are kept."""
    digest = hashlib.sha256()
    for rows in (data.train, *(rows for split in data.splits for rows in split)):
        labels = [
            [column[row] for row in rows] for column in (data.identities, data.cameras) if column
        ]
        digest.update(json.dumps(labels).encode())
        digest.update(b"".join(found.files[row] for row in rows.tolist()))
    return digest.hexdigest()[:16]
