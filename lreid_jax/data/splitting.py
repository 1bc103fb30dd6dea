"""Splits by identity, subsets and pools of datasets."""

import hashlib
from collections.abc import Collection, Sequence

import numpy as np
from PIL import Image

from lreid_jax.data.crops import Crops
from lreid_jax.data.dataset import GALLERY, QUERY, Dataset, Rows, Split, as_rows, loose_form
from lreid_jax.data.sampling import rows_by_label

TEST_SHARE = 0.25
MADE = "a seeded split by identity"
IMAGES_PER_QUERY = 4  # Where there are no cameras.


def _lot(text: str) -> float:
    """A number in [0, 1) that depends on the text alone."""
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:6]) / 2**48


def _joined(groups: Sequence[Rows]) -> Rows:
    return np.sort(np.concatenate([as_rows([]), *groups]))


def _by_person(data: Dataset, rows: Rows) -> list[Rows]:
    return [rows[own] for own in rows_by_label(data.people[rows])]


def _cameras_of(data: Dataset, rows: Rows) -> list[int]:
    return [0] * len(rows) if data.camera_codes is None else data.camera_codes[rows].tolist()


def _queries(data: Dataset, rows: Rows) -> Rows:
    """One of a person's images from each camera, while each keeps a match from another."""
    cameras = _cameras_of(data, rows)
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


def _testable(data: Dataset, people: list[Rows]) -> list[Rows]:
    """The people whom a query could find: those on two cameras, or else with two images."""
    across = [rows for rows in people if len(set(_cameras_of(data, rows))) > 1]
    return across or [rows for rows in people if len(rows) > 1]


def _hold_out(
    data: Dataset, pool: Rows, tested: list[Rows], distractors: Rows, protocol: str
) -> Dataset:
    query, held = _joined([_queries(data, rows) for rows in tested]), _joined(tested)
    splits = (Split(query, np.union1d(np.setdiff1d(held, query), distractors)),) if tested else ()
    return data.replace(train=np.setdiff1d(pool, held), splits=splits, protocol=protocol)


def completed(data: Dataset) -> Dataset:
    """Makes what a user's data came without: the whole split, or the queries of its test part."""
    gallery = data.parts[GALLERY]
    if len(data.parts[QUERY]):
        return data
    if not len(data.train) and len(gallery) < len(data.images):
        return split_by_identity(data, np.setdiff1d(np.arange(len(data.images)), gallery), gallery)
    if not (tested := _testable(data, _by_person(data, gallery))):
        return data
    query = _joined([_queries(data, rows) for rows in tested])
    return data.replace(
        splits=(Split(query, np.setdiff1d(gallery, query)),),
        protocol=f"{data.protocol}, with queries drawn from its test part",
    )


def split_by_identity(
    data: Dataset, pool: Rows, distractors: Rows, never: Collection[int] = ()
) -> Dataset:
    """Holds about a quarter of the people of `pool` out, but none who is in `never`.

    Each person's lot comes from their label, so that `evaluate` finds the ones whom `learn` left
    out, and a site that grows keeps most of its test people.
    """
    people = _by_person(data, pool)
    lots = [(_lot(loose_form(data.identities[rows[0]])), rows) for rows in _testable(data, people)]
    lots.sort(key=lambda pair: pair[0])
    count = np.clip(
        sum(lot < TEST_SHARE for lot, _ in lots), max(2, len(lots) // 6), max(2, len(lots) // 3)
    )
    allowed = [rows for _, rows in lots if data.people[rows[0]] not in never]
    tested = allowed[:count] if len(people) >= 4 else []
    protocol = f"{MADE}: {len(tested):,} of {len(people):,} people test"
    return _hold_out(data, pool, tested, distractors, protocol)


def redrawn(data: Dataset, never: Collection[int]) -> Dataset:
    """A made split once more, with other test people in the place of those in `never`."""
    distractors = np.setdiff1d(data.test, data.rows_of(data.people[data.parts[QUERY]]))
    pool = np.setdiff1d(np.union1d(data.train, data.test), distractors)
    return split_by_identity(data, pool, distractors, never)


def for_validation(data: Dataset, people: int) -> Dataset:
    """Tests on the last training people instead, so that tuning never sees the test set."""
    tested = _testable(data, _by_person(data, data.train))[-people:]
    return _hold_out(
        data, data.train, tested, as_rows([]), f"{len(tested)} held-out training people"
    )


def first_split_only(data: Dataset) -> Dataset:
    """The other splits test on people that this one trains on."""
    if len(data.splits) < 2:
        return data
    return data.replace(splits=data.splits[:1], protocol=f"the first of: {data.protocol}")


def smallest_identities(data: Dataset, train_people: int, test_people: int) -> Dataset:
    """Keeps so many training people, and so many query people with their gallery. 0 keeps all."""
    if 0 < train_people < data.classes:
        data = data.replace(train=data.train[data.labels < train_people])
    if test_people and data.splits:

        def cut(split: Split) -> Split:
            kept = np.unique(data.people[split.query])[:test_people]
            return Split(*(rows[np.isin(data.people[rows], kept)] for rows in split))

        protocol = f"{data.protocol}, cut to {test_people} people"
        data = data.replace(splits=tuple(map(cut, data.splits)), protocol=protocol)
    return data


def without_rows(data: Dataset, rows: Rows) -> Dataset:
    splits = tuple(Split(*(np.setdiff1d(part, rows) for part in split)) for split in data.splits)
    return data.replace(train=np.setdiff1d(data.train, rows), splits=splits)


def pooled(name: str, datasets: Sequence[Dataset]) -> Dataset:
    """The datasets' training sets and first splits as one, with people kept apart by site."""
    readers = {str(index): data.images.read for index, data in enumerate(datasets)}

    def read(image: str) -> bytes | Image.Image:
        index, _, own_name = image.split(":", 2)
        return readers[index](own_name)

    names: list[str] = []
    cameras: list[str] = []
    identities, parts = [], []
    for index, data in enumerate(datasets):
        parts.append([rows + len(names) for rows in data.parts.values()])
        names += [f"{index}:{data.name.replace(':', '')}:{image}" for image in data.images.names]
        identities += [f"{index}/{identity}" for identity in data.identities]
        # With a camera for each image, the camera rule removes nothing.
        cameras += data.cameras or [f"image {row}" for row in range(len(data.images))]
    train, query, gallery = map(_joined, zip(*parts, strict=True))
    protocol = f"pooled: the first split of {', '.join(data.name for data in datasets)}"
    faults = tuple(fault for data in datasets for fault in data.faults)
    splits = (Split(query, gallery),)
    images = Crops(names, read, identities=identities, cameras=cameras)
    return Dataset(name, images, train, splits, protocol, faults=faults)
