import numpy as np
import plain
import pytest
from helpers import unit

from lreid_jax.evaluation import lifelong, ranking
from lreid_jax.evaluation.ranking import Labels, cosine_distances, nearest, rank
from lreid_jax.evaluation.reranking import reranked_distances
from lreid_jax.runtime.errors import LreidError


def labels(*pairs):
    return Labels(*np.array(pairs).T)


GALLERY = labels((1, 1), (2, 2), (1, 2), (3, 2))
DISTANCES = np.array([[0.1, 0.2, 0.3, 0.4], [0.4, 0.1, 0.3, 0.2], [0.1, 0.2, 0.3, 0.4]])


def test_c10_one_camera_needs_the_rule_off():
    query, gallery, distances = (
        labels((1, 1)),
        labels((1, 1), (2, 1), (1, 1)),
        np.array([[0.1, 0.2, 0.3]]),
    )
    with pytest.raises(LreidError, match="camera_rule=false"):
        rank(distances, query, gallery)

    result = rank(distances, Labels(query.people), Labels(gallery.people))
    assert (result.mean_ap, result.cmc(1)) == pytest.approx((5 / 6, 1))


def test_c11_ranks_beyond_the_gallery():
    result = rank(DISTANCES[:2], labels((1, 1), (2, 1)), GALLERY)
    assert result.precisions.tolist() == [0.5, 1]
    assert [result.cmc(n) for n in (1, 5, 10)] == [0.5, 1, 1]


def test_c12_a_query_without_a_match_is_skipped_and_counted():
    result = rank(DISTANCES, labels((1, 1), (2, 1), (9, 1)), GALLERY)
    assert (result.mean_ap, result.skipped) == (0.75, 1)
    with pytest.raises(LreidError, match="no query's person is in the gallery"):
        rank(DISTANCES[2:], labels((9, 1)), GALLERY)


def test_c13_average_precision_is_not_the_trapezoid():
    result = rank(np.array([[0.1, 0.2, 0.3]]), labels((1, 1)), labels((1, 2), (2, 2), (1, 2)))
    assert (result.mean_ap, result.mean_inp) == pytest.approx((5 / 6, 2 / 3))


def test_c14_block_size_changes_no_metric(rng):
    queries, gallery = unit(rng.normal(size=(50, 16))), unit(rng.normal(size=(300, 16)))
    sides = Labels(rng.integers(0, 20, 50)), Labels(rng.integers(0, 20, 300))
    assert (
        len(
            {
                rank(cosine_distances(queries, gallery, block), *sides).mean_ap
                for block in (1, 7, 50, 0)
            }
        )
        == 1
    )


def test_large_products_give_the_rows_of_small_ones(rng, monkeypatch):
    queries, gallery = unit(rng.normal(size=(50, 16))), unit(rng.normal(size=(300, 16)))
    monkeypatch.setattr(ranking, "XLA_FROM_MULTIPLY_ADDS", 0)
    rows = list(cosine_distances(queries, gallery, 20))
    np.testing.assert_allclose(rows, -np.float64(queries) @ gallery.T, atol=1e-6)
    rows = list(reranked_distances(queries, gallery))
    np.testing.assert_allclose(rows, plain.reranked(queries, gallery), atol=1e-5)


def test_c14_a_block_at_msmt17_size_is_far_smaller_than_the_matrix():
    assert 4 * 82_161 * ranking.block_rows(82_161) <= 128 * 2**20


def test_c15_lifelong_metrics():
    history = [[60], [70, 50], [40, 45, 80]]
    assert (lifelong.forgetting(history), lifelong.backward_transfer(history)) == (17.5, -12.5)
    assert (lifelong.forgetting(history[:2]), lifelong.backward_transfer(history[:2])) == (-10, 10)
    assert (lifelong.forgetting(history[:1]), lifelong.backward_transfer(history[:1])) == (
        None,
        None,
    )
    assert lifelong.forward_transfer([30, 20], [10, 10]) == 15


def test_diverged_embeddings_get_no_score():
    with pytest.raises(LreidError, match="not a number"):
        rank(np.array([[0.1, np.nan]]), labels((1, 1)), labels((1, 2), (2, 2)))


@pytest.mark.parametrize("seed", range(30))
def test_ranking_equals_the_plain_loop_with_ties_junk_and_skips(seed):
    rng = np.random.default_rng(seed)
    distances = rng.integers(0, rng.choice([2, 6, 1000]), (25, 60)).astype(np.float32)
    query, gallery = (
        Labels(rng.integers(0, people, n), rng.integers(0, 3, n) if seed % 3 else None)
        for people, n in ((12, 25), (9, 60))
    )

    result, expected = rank(distances, query, gallery), plain.ranking(distances, query, gallery)

    np.testing.assert_allclose(
        np.stack([result.precisions, result.first_ranks, result.inverse_penalties], 1), expected
    )
    assert result.skipped == 25 - len(expected) > 0
    for row, count in zip(distances, rng.integers(1, 70, 25), strict=True):
        np.testing.assert_array_equal(nearest(row, count), np.argsort(row, kind="stable")[:count])


@pytest.mark.parametrize("seed", range(12))
def test_reranking_equals_the_dense_definition(seed):
    rng = np.random.default_rng(seed)
    count, k1, k2 = int(rng.choice([5, 60, 150])), int(rng.choice([3, 20])), int(rng.choice([1, 6]))
    if seed % 2:  # Exact in float32, with many ties and repeats.
        x = rng.choice(np.float32([-0.25, 0.25]), (count // 2, 16))[
            rng.integers(0, count // 2, count)
        ]
    else:
        x = unit(
            rng.normal(size=(12, 8))[rng.integers(0, 12, count)] + rng.normal(0, 0.4, (count, 8))
        )
    queries, gallery = np.split(x, [count // 4])

    actual = np.stack(list(reranked_distances(queries, gallery, k1, k2)))

    np.testing.assert_allclose(actual, plain.reranked(queries, gallery, k1, k2), atol=1e-5)
