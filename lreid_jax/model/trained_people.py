"""Telling whom a model was trained on, from digests rather than from labels or paths.

A picture that was trained on proves it of the person in it. A label only suggests it, since two
lists from one site may number different people alike.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from lreid_jax.data.checks import Report
from lreid_jax.data.dataset import Dataset, Rows, as_rows, loose_form

Digests = np.ndarray
Record = Mapping[str, Digests]  # "pictures", "labels" and the "salt" of the labels.


def _pictures(digests: Iterable[bytes]) -> Digests:
    return np.frombuffer(b"".join(digest[:8] for digest in digests), "<u8")


def _labels(labels: Iterable[str], salt: np.ndarray) -> Digests:
    texts = (loose_form(label).encode(errors="replace") for label in labels)
    digests = (hashlib.blake2b(text, digest_size=4, key=salt.tobytes()).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u4")


def digests(checked: Sequence[Report]) -> dict[str, Digests]:
    """Sorted, so that they do not say which pictures show one person."""
    pictures = np.unique(
        _pictures(x.pictures[row] for x in checked for row in x.data.train if row in x.pictures)
    )
    salt = np.frombuffer(hashlib.sha256(pictures.tobytes()).digest(), np.uint8)
    labels = {report.data.identities[row] for report in checked for row in report.data.train}
    return {"pictures": pictures, "labels": np.unique(_labels(labels, salt)), "salt": salt}


def shown_in(data: Dataset, pictures: Mapping[int, bytes], records: Iterable[Record]) -> Rows:
    """The people of whom one of `pictures`, by row, was trained on."""
    known = np.concatenate([_pictures([]), *(record["pictures"] for record in records)])
    return np.unique(data.people[as_rows(pictures)[np.isin(_pictures(pictures.values()), known)]])


def labelled_alike(labels: Collection[str], records: Iterable[Record]) -> int:
    found = [np.isin(_labels(labels, record["salt"]), record["labels"]) for record in records]
    return int(np.any(found, axis=0).sum())
