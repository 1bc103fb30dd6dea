"""Splits by identity, subsets and pools of sites."""

import hashlib
from collections.abc import Sequence

import numpy as np

from lreid_jax.data.images import Images
from lreid_jax.data.sampling import rows_by_label
from lreid_jax.data.site import GALLERY, QUERY, Rows, Site, Split, as_rows, loose_form

TEST_SHARE = 0.25
IMAGES_PER_QUERY = 4  # Where there are no cameras.


def _lot(text: str) -> float:
    """A number in [0, 1) that depends on the text alone."""
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:6]) / 2**48


def _joined(groups: Sequence[Rows]) -> Rows:
    return np.sort(np.concatenate([as_rows([]), *groups]))


def _by_person(site: Site, rows: Rows) -> list[Rows]:
    return [rows[own] for own in rows_by_label(site.people[rows])]


def _cameras_of(site: Site, rows: Rows) -> list[int]:
    return [0] * len(rows) if site.camera_codes is None else site.camera_codes[rows].tolist()


def _queries(site: Site, rows: Rows) -> Rows:
    """One of a person's images from each camera, while each keeps a match from another."""
    cameras = _cameras_of(site, rows)
    if len(set(cameras)) == 1:
        return rows[:-1:IMAGES_PER_QUERY]
    left = dict(zip(*np.unique(cameras, return_counts=True), strict=True))
    asked: list[int] = []
    for camera in list(left):
        left[camera] -= 1
        remaining = {other for other, count in left.items() if count}
        if all(remaining - {query} for query in (*asked, camera)):
            asked.append(camera)
        else:
            left[camera] += 1
    return rows[[cameras.index(camera) for camera in asked]]


def _testable(site: Site, people: list[Rows]) -> list[Rows]:
    """The people whom a query could find: those on two cameras, or else with two images."""
    across = [rows for rows in people if len(set(_cameras_of(site, rows))) > 1]
    return across or [rows for rows in people if len(rows) > 1]


def _hold_out(site: Site, pool: Rows, tested: list[Rows], distractors: Rows, protocol: str) -> Site:
    query, held = _joined([_queries(site, rows) for rows in tested]), _joined(tested)
    splits = (Split(query, np.union1d(np.setdiff1d(held, query), distractors)),) if tested else ()
    return site.replace(train=np.setdiff1d(pool, held), splits=splits, protocol=protocol)


def split_by_identity(site: Site) -> Site:
    """Holds about a quarter of the people out of a site that came without a split.

    Each person's lot comes from their label, so a site that grows keeps its test people, and
    `evaluate` finds the ones that `learn` left out.
    """
    if len(site.train) or len(site.parts[QUERY]) or len(site.test) == len(site.images):
        return site
    pool = np.setdiff1d(np.arange(len(site.images)), site.test)
    people = _by_person(site, pool)
    lots = [(_lot(loose_form(site.identities[rows[0]])), rows) for rows in _testable(site, people)]
    lots.sort(key=lambda pair: pair[0])
    count = np.clip(
        sum(lot < TEST_SHARE for lot, _ in lots), max(2, len(lots) // 6), max(2, len(lots) // 3)
    )
    tested = [rows for _, rows in lots[:count]] if len(people) >= 4 else []
    protocol = f"a seeded split by identity: {len(tested):,} of {len(people):,} people test"
    return _hold_out(site, pool, tested, site.parts[GALLERY], protocol)


def for_validation(site: Site, people: int) -> Site:
    """Tests on the last training people instead, so that tuning never sees the test set."""
    tested = _testable(site, _by_person(site, site.train))[-people:]
    return _hold_out(
        site, site.train, tested, as_rows([]), f"{len(tested)} held-out training people"
    )


def first_split_only(site: Site) -> Site:
    """The other splits test on people that this one trains on."""
    if len(site.splits) < 2:
        return site
    return site.replace(splits=site.splits[:1], protocol=f"the first of: {site.protocol}")


def smallest_identities(site: Site, train_people: int, test_people: int) -> Site:
    """Keeps so many training people, and so many query people with their gallery. 0 keeps all."""
    if 0 < train_people < site.classes:
        site = site.replace(train=site.train[site.labels < train_people])
    if test_people and site.splits:

        def cut(split: Split) -> Split:
            kept = np.unique(site.people[split.query])[:test_people]
            return Split(*(rows[np.isin(site.people[rows], kept)] for rows in split))

        protocol = f"{site.protocol}, cut to {test_people} people"
        site = site.replace(splits=tuple(map(cut, site.splits)), protocol=protocol)
    return site


def without_rows(site: Site, rows: Rows) -> Site:
    splits = tuple(Split(*(np.setdiff1d(part, rows) for part in split)) for split in site.splits)
    return site.replace(train=np.setdiff1d(site.train, rows), splits=splits)


def pooled(name: str, sites: Sequence[Site]) -> Site:
    """The sites' training sets and first splits as one, with people kept apart by site."""
    readers = {str(index): site.images.read for index, site in enumerate(sites)}

    def read(image: str) -> bytes:
        index, _, own_name = image.split(":", 2)
        return readers[index](own_name)

    names: list[str] = []
    cameras: list[str] = []
    identities, parts = [], []
    for index, site in enumerate(sites):
        parts.append([rows + len(names) for rows in site.parts.values()])
        names += [f"{index}:{site.name.replace(':', '')}:{image}" for image in site.images.names]
        identities += [f"{index}/{identity}" for identity in site.identities]
        # With a camera for each image, the camera rule removes nothing.
        cameras += site.cameras or [f"image {row}" for row in range(len(site.images))]
    train, query, gallery = map(_joined, zip(*parts, strict=True))
    protocol = f"pooled: the first split of {', '.join(site.name for site in sites)}"
    faults = tuple(fault for site in sites for fault in site.faults)
    splits = (Split(query, gallery),)
    return Site(
        name, Images(names, read), identities, cameras, train, splits, protocol, faults=faults
    )
