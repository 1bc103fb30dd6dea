"""Finds every problem of a site in one pass, before any long work."""

import collections
import dataclasses
import hashlib
import json
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from lreid_jax import progress
from lreid_jax.data.benchmarks import BENCHMARKS
from lreid_jax.data.images import Images
from lreid_jax.data.loading import THREADS
from lreid_jax.data.site import GALLERY, QUERY, Rows, Site, as_rows
from lreid_jax.data.splitting import without_rows
from lreid_jax.errors import LreidError, some
from lreid_jax.evaluation.ranking import matches, why_unmatched
from lreid_jax.evaluation.scores import labels_of

IMAGES_PER_TASK = 64
MIN_PEOPLE = 2
ERRORS_SHOWN = 10
SKIP_HINT = "--config.skip_unreadable=true leaves such images out"


class Scan(NamedTuple):
    files: dict[int, bytes]  # Digests of the readable rows' bytes,
    pictures: dict[int, bytes]  # and of their pixels.
    unreadable: dict[int, str]


@dataclasses.dataclass(frozen=True)
class Report:
    """What a check found. Errors stop training; warnings and notes do not."""

    site: Site  # Without its unreadable images.
    counts: dict[str, dict[str, int | None]]
    fingerprint: str
    unreadable: list[str]
    errors: list[str]
    warnings: list[str]

    def summary(self) -> dict[str, Any]:
        return {
            "site": self.site.name,
            "benchmark": self.site.benchmark,
            "protocol": self.site.protocol,
            "cameras": len(set(self.site.cameras or ())),
            "counts": self.counts,
            "fingerprint": self.fingerprint,
            "unreadable": self.unreadable,
            "errors": self.errors,
            "warnings": self.warnings,
            "notes": list(self.site.notes),
        }

    def accept(self) -> "Report":
        """Refuses a site with errors, and passes on the warnings of any other."""
        if self.errors:
            lines = self.errors[:ERRORS_SHOWN]
            if len(self.errors) > ERRORS_SHOWN:
                lines.append(f"{len(self.errors):,} in all, which `lreid check` lists")
            raise LreidError(f"{self.site.name}: " + "\n  ".join(lines))
        for warning in self.warnings:
            progress.say(f"{self.site.name}: warning: {warning}")
        return self


def scan(images: Images, rows: Rows, label: str) -> Scan:
    """Decodes every one of `rows`."""
    found = Scan({}, {}, {})

    def look_at(start: int) -> None:
        for row in rows[start : start + IMAGES_PER_TASK].tolist():
            try:
                content = images.content(row)
                picture = images.open(row, 256, content)
            except LreidError as error:
                found.unreadable[row] = str(error)
            else:
                found.files[row] = hashlib.sha256(content).digest()[:16]
                found.pictures[row] = hashlib.sha256(picture.tobytes()).digest()[:16]

    starts = range(0, len(rows), IMAGES_PER_TASK)
    with ThreadPoolExecutor(THREADS) as pool:
        collections.deque(progress.bar(pool.map(look_at, starts), label, len(starts), "batch"), 0)
    return found


def readable_images(images: Images, skip_unreadable: bool) -> Images:
    found = scan(images, np.arange(len(images)), "checking images")
    causes = [cause for _, cause in sorted(found.unreadable.items())]
    if causes and not (skip_unreadable and found.files):
        raise LreidError(
            "\n  ".join([*causes[:ERRORS_SHOWN], f"{len(causes):,} in all; {SKIP_HINT}"])
        )
    if causes:
        progress.say(f"warning: skipped {len(causes):,} unreadable image(s)")
    return images.take(sorted(found.files))


def check_site(
    site: Site, camera_rule: bool = True, skip_unreadable: bool = False, whole: Site | None = None
) -> Report:
    """Checks the images that `site` uses. `whole` is the site it was cut from, if any."""
    found = scan(site.images, np.union1d(site.train, site.test), f"{site.name}: checking")
    unreadable = sorted(found.unreadable)
    errors, warnings = list(site.faults), []
    if unreadable and skip_unreadable:
        warnings.append(f"skipped {len(unreadable):,} unreadable image(s)")
    elif unreadable:
        errors += [found.unreadable[row] for row in unreadable]
        errors[-1] += f" ({SKIP_HINT})"
    usable = without_rows(site, as_rows(unreadable))
    labelled = usable if skip_unreadable else site
    warnings += _count_differences(whole or site)
    # An official split is what everyone else is scored on, so its flaws are only pointed out.
    (warnings if _is_official(whole or site) else errors).extend(_leaks(labelled, found))
    warnings += _repeated_pictures(usable, found)
    errors += _too_few(labelled)
    for fatal, message in _unmatched(labelled, camera_rule):
        (errors if fatal else warnings).append(message)
    names = [site.images.names[row] for row in unreadable]
    return Report(
        usable,
        _counts(labelled, whole is None),
        _fingerprint(usable, found),
        names,
        errors,
        warnings,
    )


def _counts(site: Site, with_official: bool) -> dict[str, dict[str, int | None]]:
    counts: dict[str, dict[str, int | None]] = {
        part: {"people": len(np.unique(site.people[rows])), "images": len(rows)}
        for part, rows in site.parts.items()
    }
    if with_official and site.benchmark:
        for count, (people, images) in zip(
            counts.values(), BENCHMARKS[site.benchmark].official, strict=True
        ):
            count |= {"official_people": people, "official_images": images}
    return counts


def _is_official(site: Site) -> bool:
    """Copies of a benchmark differ a little; a user's site in its layout differs a lot."""
    return site.benchmark is not None and all(
        math.isclose(count["people"] or 0, count["official_people"] or 0, rel_tol=0.1)
        for count in _counts(site, True).values()
    )


def _count_differences(site: Site) -> Iterator[str]:
    differences = [
        f"{count[kind]:,} {part} {kind}, not {official:,}"
        for part, count in _counts(site, True).items()
        for kind in ("people", "images")
        if (official := count.get(f"official_{kind}")) not in (None, count[kind])
    ]
    if differences:
        yield (
            f"it differs from the official set ({'; '.join(differences)}), so scores may not "
            "compare with published ones"
        )


def _shared_pictures(site: Site, found: Scan, first: Rows, second: Rows) -> list[str]:
    seen = {found.pictures[row]: row for row in first.tolist() if row in found.pictures}
    twins = ((seen.get(found.pictures.get(row, b"")), row) for row in second.tolist())
    return [f"{site.images.names[a]} = {site.images.names[b]}" for a, b in twins if a is not None]


def _leaks(site: Site, found: Scan) -> Iterator[str]:
    tested = np.concatenate([site.parts[QUERY], site.parts[GALLERY]])
    both = tested[np.isin(site.people[tested], site.people[site.train])]
    if people := list(dict.fromkeys(site.identities[row] for row in both)):
        yield (
            f"the same person is in training and test, which inflates scores: {some(people)}; "
            "keep each person on one side"
        )
    if twins := _shared_pictures(site, found, site.train, tested):
        yield (
            f"the same picture is in training and test, which inflates scores: {some(twins)}; "
            "remove one of each pair"
        )


def _repeated_pictures(site: Site, found: Scan) -> Iterator[str]:
    if twins := _shared_pictures(site, found, site.parts[QUERY], site.parts[GALLERY]):
        yield f"{len(twins):,} query picture(s) are also in the gallery: {some(twins, 2)}"


def _too_few(site: Site) -> Iterator[str]:
    if not len(site.train) and not len(site.test):
        yield "no labelled images; give a subfolder per person, Market-style names or a CSV list"
    elif 0 < site.classes < MIN_PEOPLE:
        yield (
            f"too few people: {site.classes} found for training, at least {MIN_PEOPLE} needed; "
            "add more"
        )
    elif site.classes and site.classes == len(site.train):
        yield "every training person has one image, so nothing shows who is the same; add more"


def _unmatched(site: Site, camera_rule: bool) -> Iterator[tuple[bool, str]]:
    """Whether it is fatal, and the message."""
    for index, split in enumerate(site.splits):
        query, gallery = (labels_of(site, rows, camera_rule) for rows in split)
        lost = split.query[np.array([not len(right) for right, _ in matches(query, gallery)], bool)]
        if not len(split.query):
            yield True, "there is a gallery but no query; mark some images as query"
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
                    f"the gallery: {some([site.images.names[row] for row in lost], 3)}"
                ),
            )


def _fingerprint(site: Site, found: Scan) -> str:
    """Of the files' bytes, labels and roles, but not of where they are kept."""
    digest = hashlib.sha256()
    for rows in (site.train, *(rows for split in site.splits for rows in split)):
        labels = [
            [column[row] for row in rows] for column in (site.identities, site.cameras) if column
        ]
        digest.update(json.dumps(labels).encode())
        digest.update(b"".join(found.files[row] for row in rows.tolist()))
    return digest.hexdigest()[:16]
