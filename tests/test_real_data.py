"""On the real benchmarks under $LREID_DATA, with real weights. See docs/architecture.md."""

import numpy as np
import plain
import pytest

import lreid_jax
from lreid_jax.data import splitting
from lreid_jax.data.benchmarks import BENCHMARKS
from lreid_jax.data.catalog import Catalog
from lreid_jax.evaluation.ranking import cosine_distances, rank
from lreid_jax.evaluation.reranking import reranked_distances
from lreid_jax.evaluation.scores import labels_of
from lreid_jax.methods.adalreid.inference import selector_features
from lreid_jax.selection.wasserstein import fit_gaussian, probe_gaussian, squared_distance
from lreid_jax.settings.loading import load_settings

pytestmark = pytest.mark.real_data


@pytest.fixture(scope="module")
def catalog(data_root):
    return Catalog(data_root, 0)


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    return lreid_jax.Model(
        tmp_path_factory.mktemp("model"), load_settings("small").changed({"method": "adalreid"})
    )


@pytest.mark.parametrize(
    "name",
    [
        "market1501",
        "cuhk03",
        "viper",
        "cuhk01",
        "prid",
        "grid",
        "ilids",
        "msmt17",
        "msmt17_with_val",
    ],
)
def test_counts_are_the_official_ones(catalog, name):
    site = catalog.open(name)
    assert site.faults == ()
    for rows, (people, images) in zip(site.parts.values(), BENCHMARKS[name].official, strict=True):
        assert (len(set(site.people[rows])), len(rows)) == (people, images or len(rows))


def test_metrics_equal_the_plain_ones_on_market_features(catalog, pretrained):
    site = splitting.smallest_identities(catalog.open("market1501"), 0, 40)
    queries, gallery = (
        pretrained.encoder_for({})(site.images.take(rows)) for rows in site.splits[0]
    )
    labels = [labels_of(site, rows, True) for rows in site.splits[0]]
    pairs = [
        (cosine_distances(queries, gallery), -np.float64(queries) @ gallery.T),
        (reranked_distances(queries, gallery), plain.reranked(queries, gallery)),
    ]
    for ours, theirs in pairs:
        actual, expected = rank(ours, *labels), plain.ranking(theirs, *labels)
        print(f"mAP {actual.mean_ap:.7f} against {expected[:, 0].mean():.7f}")
        assert actual.mean_ap == pytest.approx(expected[:, 0].mean(), abs=1e-5)
        assert [actual.cmc(n) for n in (1, 5, 10)] == [
            np.mean(expected[:, 1] <= n) for n in (1, 5, 10)
        ]


def test_the_selector_equals_scipy_on_inception_features(catalog, pretrained, rng):
    sites = [catalog.open(name) for name in ("market1501", "viper")]
    market, viper = (
        selector_features(
            pretrained.method.selector,
            pretrained.pretrained,
            site.images.take(rng.permutation(site.train)[:count]),
        )
        for site, count in zip(sites, (512, 128), strict=True)
    )
    stored = market[:384]
    for probe in (x[:count] for x in (market[384:], viper) for count in (1, 2, 128)):
        actual, expected = (
            squared_distance(probe_gaussian(probe), fit_gaussian(stored)),
            plain.squared_wasserstein(probe, stored),
        )
        print(f"{actual:.6f} against {expected:.6f}")
        assert actual == pytest.approx(expected, rel=1e-3)
