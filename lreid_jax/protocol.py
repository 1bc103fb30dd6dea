"""The checked sites that a config trains and tests on."""

import collections
import dataclasses

from ml_collections import ConfigDict

from lreid_jax.data import orders, splitting
from lreid_jax.data.benchmarks import family
from lreid_jax.data.catalog import Catalog
from lreid_jax.data.checks import Report, check_site
from lreid_jax.data.site import Site, as_rows
from lreid_jax.errors import LreidError, some

POOLED = "pooled"
SHARING_PEOPLE = {"cuhk01", "cuhk02"}


@dataclasses.dataclass(frozen=True)
class Protocol:
    domains: list[Report]
    unseen: list[Report]


def catalog_of(config: ConfigDict) -> Catalog:
    return Catalog(config.data_root, config.drawn_people)


def checked(site: Site, config: ConfigDict, whole: Site | None = None) -> Report:
    return check_site(site, config.camera_rule, config.skip_unreadable, whole)


def for_training(whole: Site, config: ConfigDict) -> Report:
    site = splitting.first_split_only(whole)
    subset = config.subset
    if config.validation_people:
        site = splitting.for_validation(site, config.validation_people)
    if not subset.only or site.name in subset.only:
        site = splitting.smallest_identities(site, subset.train_people, subset.test_people)
    report = checked(site, config, whole).accept()
    if not report.site.classes:
        raise LreidError(
            f"{site.name} has no training images; mark some as train, or only test on it"
        )
    return report


def for_testing(whole: Site, config: ConfigDict, first_split: bool) -> Report:
    site = splitting.first_split_only(whole) if first_split else whole
    if not site.splits:
        checked(site, config).accept()
        raise LreidError(
            f"{site.name} has nothing to test on; it needs query and gallery rows, or at least 4 "
            "people for a split to be made"
        )
    return checked(site.replace(train=as_rows([])), config, whole).accept()


def load_protocol(config: ConfigDict) -> Protocol:
    """Opens every site before it checks any, so that a wrong name fails at once."""
    if not config.domains:
        raise LreidError("no domains to learn; name them, as in --config.domains=shop.csv,depot/")
    catalog, trained = catalog_of(config), orders.expand(config.domains)
    domains = [catalog.open(name) for name in trained]
    # A set that is trained on leaves the unseen average.
    unseen = [catalog.open(name) for name in orders.expand(config.unseen) if name not in trained]
    seen = {family(site.benchmark) for site in domains if site.benchmark}
    unseen = [site for site in unseen if family(site.benchmark or "") not in seen]
    if seen & SHARING_PEOPLE and (
        shared := [s.name for s in unseen if s.benchmark in SHARING_PEOPLE]
    ):
        raise LreidError(
            f"CUHK01 and CUHK02 share people, so {shared[0]} would not be unseen; leave it out"
        )
    names = collections.Counter(site.name for site in (*domains, *unseen))
    if twice := [name for name, count in names.items() if count > 1]:
        raise LreidError(f"several sites are called {some(twice)}; name each, as in NAME=PATH")
    if unseen and config.unseen_score == POOLED:
        unseen = [splitting.pooled(POOLED, unseen)]
    return Protocol(
        [for_training(site, config) for site in domains],
        [for_testing(site, config, config.unseen_splits == "first") for site in unseen],
    )
