import jax
import numpy as np
import plain
import pytest
from helpers import unit
from scipy.special import log_softmax

from lreid_jax.methods.clipreid.objectives import ImageObjective, PromptObjective
from lreid_jax.methods.steady.objective import ProxyObjective
from lreid_jax.training import losses, rates

LABELS = np.array([0, 0, 2, 2, 2, 4])


def standardised(x):
    return (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)


def test_c16_repeated_images_give_finite_gradients():
    loss, gradient = jax.value_and_grad(losses.triplet)(
        np.float32([[0], [0], [0.2], [0.2]]), np.array([0, 0, 1, 1])
    )
    assert loss == pytest.approx(0.1, abs=1e-3)
    assert np.isfinite(gradient).all()


def test_image_stage_loss_ignores_padded_classes(rng):
    features = tuple(rng.normal(3, 1, (6, width)) for width in (7, 7, 3))
    heads = {
        name: {"scale": rng.normal(size=width), "classifier": rng.normal(size=(9, width))}
        for name, width in (("final", 7), ("projected", 3))
    }
    frozen = {"classes": 5, "texts": rng.normal(size=(9, 3))}

    terms = ImageObjective(None, None).losses(
        {"heads": heads}, frozen, features, {"labels": LABELS}
    )

    logits = [
        standardised(features[1 + (k == "projected")]) * h["scale"] @ h["classifier"][:5].T
        for k, h in heads.items()
    ]
    assert terms["identity"] == pytest.approx(
        0.25 * sum(plain.cross_entropy(z, LABELS) for z in logits), rel=1e-5
    )
    assert terms["triplet"] == pytest.approx(
        sum(plain.triplet(x, LABELS) for x in features), rel=1e-5
    )
    expected = plain.cross_entropy(features[2] @ frozen["texts"][:5].T, LABELS)
    assert terms["image-to-text"] == pytest.approx(expected, rel=1e-5)


def test_prompt_stage_loss_ignores_the_filling_of_a_short_batch(rng):
    features, texts = rng.normal(size=(8, 3)), rng.normal(size=(5, 3))
    whole = {"features": features, "person": np.append(LABELS, [0, 0]), "real": np.arange(8) < 6}

    terms = PromptObjective(None).losses(None, None, texts, whole)

    logits = features[:6] @ texts[LABELS].T
    assert terms["image-to-text"] == pytest.approx(plain.contrastive(logits, LABELS), rel=1e-5)
    assert terms["text-to-image"] == pytest.approx(plain.contrastive(logits.T, LABELS), rel=1e-5)


def test_proxy_and_pair_losses(rng):
    labels, final, proxies = (
        np.array([0, 0, 2, 2, 2]),
        rng.normal(size=(5, 7)),
        rng.normal(size=(9, 7)),
    )

    terms = ProxyObjective(None, None).losses(
        {"proxies": proxies}, {"classes": 4}, final, {"labels": labels}
    )

    x, p = (
        v / np.linalg.norm(v, axis=1, keepdims=True) for v in (standardised(final), proxies[:4])
    )
    assert terms["proxy"] == pytest.approx(
        plain.cross_entropy(16 * (x @ p.T - 0.1 * np.eye(4)[labels]), labels), rel=1e-5
    )
    pairs = [
        log_softmax(10 * np.delete(x, i, 0) @ x[i])[np.delete(labels, i) == labels[i]].mean()
        for i in range(5)
    ]
    assert terms["pair"] == pytest.approx(-np.mean(pairs), rel=1e-5)


def test_rates_have_the_published_values():
    image = rates.warm_drops(np.array([1, 9, 10, 29, 30, 50]), 10, (30, 50))
    np.testing.assert_allclose(image, [0.19, 0.91, 1, 1, 0.1, 0.01])
    prompt = rates.prompt_rates(np.array([1, 4, 60, 120]), 3.5e-4)
    np.testing.assert_allclose(prompt, [7.8e-5, 2.82e-4, 1.755e-4, 1e-6])
    np.testing.assert_allclose(rates.warm_cosine(6, 2), [0.5, 1, 1, 0.8536, 0.5, 0.1464], atol=1e-4)
    assert rates.warm_cosine(1, 10).tolist() == [1]


def test_only_the_published_triplet_loss_rewards_a_collapse(rng):
    x = rng.normal(size=(6, 7))
    heads = {name: {"scale": 1, "classifier": np.ones((5, 7))} for name in ("final", "projected")}

    def triplet(on_directions, scale):
        objective, features = (
            ImageObjective(None, None, on_directions),
            [1 + scale * x] * 3,
        )
        return objective.losses({"heads": heads}, {"classes": 5}, features, {"labels": LABELS})[
            "triplet"
        ]

    assert triplet(False, 0.01) < triplet(False, 1) / 2
    expected = 3 * plain.triplet(unit(x - x.mean(axis=0)), LABELS)
    assert [triplet(True, 0.01), triplet(True, 1)] == pytest.approx([expected] * 2, rel=1e-4)
