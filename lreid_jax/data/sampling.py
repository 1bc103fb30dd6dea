"""Which images go into which batch. A stage's batches are all drawn before it starts, so
resuming needs nothing but the step."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

NO_IMAGE = -1
# An epoch of batches of people may end with this share of its images unused.
LEFT_OVER_SHARE = 0.1


class Length(NamedTuple):
    """A stage takes `epochs`, or more to reach `min_steps`. A limit of 0 is none."""

    epochs: int
    min_steps: int = 0
    max_steps: int = 0
    max_epochs: int = 0  # Limits only the epochs added for `min_steps`.


class Plan(NamedTuple):
    rows: Int[np.ndarray, "steps batch"]
    epochs: Int[np.ndarray, "steps"]  # From 1.


def fit_batch(
    labels: Int[np.ndarray, "images"], batch_size: int, instances: int
) -> tuple[int, int]:
    """The people and images per person in a batch that this site can fill.

    Where most people have fewer images than `instances`, more people take their place.
    """
    counts = np.bincount(labels)
    typical = max(2, min(instances, int(np.median(counts))))
    instances = max((n for n in range(2, typical + 1) if batch_size % n == 0), default=instances)
    return min(batch_size // instances, len(counts)), instances


def rows_by_label(labels: Int[np.ndarray, "images"]) -> list[np.ndarray]:
    """The positions of each label that occurs, in the labels' order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else []


def identity_batches(
    labels: Int[np.ndarray, "images"],
    people: int,
    instances: int,
    length: Length,
    rng: np.random.Generator,
) -> Plan:
    """Batches of `people` different people with `instances` images each.

    As in CLIP-ReID, an epoch ends when too few people have images left to fill a batch. If those
    few have many left, it goes on, and other people fill the batches.
    """
    rows_of = rows_by_label(labels)
    if people > len(rows_of):
        raise ValueError(f"a batch needs {people} people, but there are {len(rows_of)}")

    def groups(rows: np.ndarray) -> list[np.ndarray]:
        if len(rows) < instances:
            return [rng.choice(rows, instances)]
        return list(
            rng.permutation(rows)[: len(rows) // instances * instances].reshape(-1, instances)
        )

    def epoch() -> Iterator[np.ndarray]:
        waiting = list(enumerate(map(groups, rows_of)))
        left = total = sum(len(own) for _, own in waiting)
        while len(waiting) >= people or left > LEFT_OVER_SHARE * total:
            chosen = rng.choice(len(waiting), min(people, len(waiting)), replace=False)
            batch = [waiting[index][1].pop() for index in chosen]
            if missing := people - len(batch):
                drawn = rng.choice(len(rows_of), people, replace=False)
                others = drawn[~np.isin(drawn, [person for person, _ in waiting])][:missing]
                batch += [_some_of(rows_of[person], instances, rng) for person in others]
            yield np.concatenate(batch)
            left -= len(chosen)
            for index in sorted(chosen, reverse=True):
                if not waiting[index][1]:
                    waiting[index] = waiting[-1]
                    waiting.pop()

    return _plan(epoch, length)


def _some_of(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(rows, count, len(rows) < count)


def cycled_batches(
    labels: Int[np.ndarray, "images"],
    people: int,
    instances: int,
    epoch_steps: int,
    length: Length,
    rng: np.random.Generator,
) -> Plan:
    """AKA's batches: the people take turns in shuffled order, and an epoch has a fixed length."""
    rows_of = rows_by_label(labels)

    def batches() -> Iterator[np.ndarray]:
        while True:
            order = rng.permutation(len(rows_of))[: len(rows_of) // people * people]
            for chosen in order.reshape(-1, people):
                yield np.concatenate([_some_of(rows_of[x], instances, rng) for x in chosen])

    endless = batches()
    return _plan(lambda: itertools.islice(endless, epoch_steps), length)


def shuffled_batches(count: int, batch_size: int, length: Length, rng: np.random.Generator) -> Plan:
    """Every image once per epoch. The short last batch is filled up with `NO_IMAGE`."""

    def epoch() -> Iterator[np.ndarray]:
        rows = np.pad(rng.permutation(count), (0, -count % batch_size), constant_values=NO_IMAGE)
        return iter(rows.reshape(-1, batch_size))

    return _plan(epoch, length)


def _plan(epoch: Callable[[], Iterator[np.ndarray]], length: Length) -> Plan:
    endless = ((number, rows) for number in itertools.count(1) for rows in epoch())
    batches: list[np.ndarray] = []
    epochs = []
    for number, rows in itertools.islice(endless, length.max_steps or None):
        enough = len(batches) >= length.min_steps or 0 < length.max_epochs < number
        if number > length.epochs and enough:
            break
        batches.append(rows.astype(np.int32))
        epochs.append(number)
    return Plan(np.stack(batches), np.array(epochs))


def seeded_sample(count: int, limit: int, seed: int = 0) -> Int[np.ndarray, "sample"]:
    """At most `limit` of `count` positions, in order. A limit of 0 is none."""
    return np.sort(np.random.default_rng(seed).permutation(count)[: limit or None])
