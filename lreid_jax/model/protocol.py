"""The checked datasets that a run or a command trains and tests on."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lreid_jax.data import orders, splitting
from lreid_jax.data.benchmarks import family, is_official
from lreid_jax.data.catalog import Catalog
from lreid_jax.data.checks import Report, check_dataset, scan
from lreid_jax.data.dataset import Dataset, Rows, as_rows
from lreid_jax.model import trained_people
from lreid_jax.model.trained_people import Record
from lreid_jax.runtime import progress
from lreid_jax.runtime.errors import LreidError, some
from lreid_jax.settings.general import General

POOLED = "pooled"
SHARING_PEOPLE = {"cuhk01", "cuhk02"}


@dataclasses.dataclass(frozen=True)
class Protocol:
    domains: list[Report]
    unseen: list[Report]


class Tested(NamedTuple):
    report: Report
    trained: int  # People who are tested although they were trained on.
    left_out: int


def catalog_of(settings: General) -> Catalog:
    return Catalog(settings.data_root, settings.drawn_people)


def checked(data: Dataset, settings: General, whole: Dataset | None = None) -> Report:
    return check_dataset(data, settings.camera_rule, settings.skip_unreadable, whole)


def cut(whole: Dataset, settings: General, first_split: bool = True) -> Dataset:
    """What `validation_people` and `subset` leave of a dataset."""
    data, subset = splitting.first_split_only(whole) if first_split else whole, settings.subset
    if settings.validation_people:
        data = splitting.for_validation(data, settings.validation_people)
    if not subset.only or data.name in subset.only:
        data = splitting.smallest_identities(data, subset.train_people, subset.test_people)
    return data


def mention_idle_subset(names: Sequence[str], settings: General) -> None:
    if absent := [name for name in settings.subset.only if name not in names]:
        progress.say(f"warning: subset.only names {some(absent)}, but here is only {some(names)}.")


def for_training(whole: Dataset, settings: General) -> Report:
    report = checked(cut(whole, settings), settings, whole).accept()
    if not report.data.classes:
        raise LreidError(
            f"{whole.name} has no training images; mark some as train, or only test on it"
        )
    return report


def for_testing(
    data: Dataset, whole: Dataset, settings: General, trained_on: Sequence[Record]
) -> Tested:
    """The test images of `data`, which was cut from `whole`, without people who were trained on."""
    if not data.splits:
        checked(data, settings).accept()
        raise LreidError(
            f"{data.name} has nothing to test on; it needs query and gallery rows, or at least 4 "
            "people for a split to be made"
        )
    report = checked(data.replace(train=as_rows([])), settings, whole).accept()
    known = _trained_among_tested(report, trained_on)
    if len(known) and data.protocol == whole.protocol and data.protocol.startswith(splitting.MADE):
        # Other people who were not trained on take their places.
        pictures = (
            report.pictures | scan(data.images, data.train, f"{data.name}: checking").pictures
        )
        never = trained_people.shown_in(data, pictures, trained_on)
        data = splitting.redrawn(data, set(never.tolist())).replace(train=as_rows([]))
        return _left_out(data, known, settings, whole)
    return _without(report, known, settings, whole)


def _trained_among_tested(report: Report, trained_on: Sequence[Record]) -> Rows:
    data = report.data
    asked = data.people[np.concatenate([as_rows([]), *(split.query for split in data.splits)])]
    # Their images in the training part count too.
    others = np.setdiff1d(data.rows_of(asked), list(report.pictures)) if trained_on else as_rows([])
    pictures = report.pictures | scan(data.images, others, f"{data.name}: checking").pictures
    return np.intersect1d(asked, trained_people.shown_in(data, pictures, trained_on))


def _without(report: Report, known: Rows, settings: General, whole: Dataset) -> Tested:
    data = report.data
    if not len(known):
        return Tested(report, 0, 0)
    if is_official(whole):  # It is what everyone else is scored on, so it stays as it is.
        protocol = f"{data.protocol}; {len(known):,} of its test people were trained on"
        return Tested(
            dataclasses.replace(report, data=data.replace(protocol=protocol)), len(known), 0
        )
    return _left_out(splitting.without_rows(data, data.rows_of(known)), known, settings, whole)


def _left_out(data: Dataset, known: Rows, settings: General, whole: Dataset) -> Tested:
    queries = [split.query for split in data.splits]
    if not queries or any(len(np.unique(data.people[rows])) < 2 for rows in queries):
        raise LreidError(
            f"the model was trained on {len(known):,} of the test people of {data.name}, which "
            "leaves too few for an honest score; test on other people"
        )
    protocol = f"{data.protocol}; {len(known):,} test people were trained on, and are left out"
    report = checked(data.replace(protocol=protocol), settings, whole)
    return Tested(dataclasses.replace(report, warnings=[]).accept(), 0, len(known))


def load_protocol(settings: General) -> Protocol:
    """Opens every dataset before it checks any, so that a wrong name fails at once."""
    if not settings.domains:
        raise LreidError("no domains to learn; name them, as in --config.domains=shop.csv,depot/")
    catalog, trained = catalog_of(settings), orders.expand(settings.domains)
    domains = [catalog.open(name) for name in trained]
    # A set that is trained on leaves the unseen average.
    unseen = [catalog.open(name) for name in orders.expand(settings.unseen) if name not in trained]
    seen = {family(data.benchmark) for data in domains if data.benchmark}
    unseen = [data for data in unseen if family(data.benchmark or "") not in seen]
    shared = [data.name for data in unseen if data.benchmark in SHARING_PEOPLE]
    if seen & SHARING_PEOPLE and shared:
        raise LreidError(
            f"CUHK01 and CUHK02 share people, so {shared[0]} would not be unseen; leave it out"
        )
    names = collections.Counter(data.name for data in (*domains, *unseen))
    if twice := [name for name, count in names.items() if count > 1]:
        raise LreidError(f"several sites are called {some(twice)}; name each, as in NAME=PATH")
    mention_idle_subset([data.name for data in domains], settings)
    if unseen and settings.unseen_score == POOLED:
        unseen = [splitting.pooled(POOLED, unseen)]
    reports = [for_training(data, settings) for data in domains]
    records = [trained_people.digests([report]) for report in reports]
    for index, whole in enumerate(domains):
        known = _trained_among_tested(reports[index], [*records[:index], *records[index + 1 :]])
        reports[index] = _without(reports[index], known, settings, whole).report
    first = settings.unseen_splits == "first"
    tested = [
        for_testing(splitting.first_split_only(x) if first else x, x, settings, records).report
        for x in unseen
    ]
    return Protocol(reports, tested)
