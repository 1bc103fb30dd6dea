"""AdalReID's selector: from Inception's features of some crops to a mixture."""

import weakref
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, PyTree

from lreid_jax.backbones.inception import inception_features, inception_params
from lreid_jax.backbones.pretrained import Pretrained
from lreid_jax.data.crops import Crops
from lreid_jax.data.sampling import seeded_sample
from lreid_jax.inference.encoder import features_of
from lreid_jax.inference.routing import Route, Router
from lreid_jax.methods.adalreid import Selector
from lreid_jax.methods.adapters import each
from lreid_jax.selection import schedules, wasserstein
from lreid_jax.selection.wasserstein import Gaussian
from lreid_jax.store.model_folder import Mixture, Revision


def inception(pretrained: Pretrained) -> PyTree:
    return pretrained.once("inception", lambda: inception_params(pretrained.weights("inception")))


def selector_features(
    selector: Selector, pretrained: Pretrained, crops: Crops
) -> Float[np.ndarray, "crops features"]:
    size = selector.image_size, selector.image_size
    return features_of(crops, inception_features, inception(pretrained), size, "selector")


def stored_statistics(revision: Revision) -> Gaussian:
    arrays = revision.read("statistics.")
    return Gaussian(arrays["statistics.mean"], arrays["statistics.root"])


def distances_to(probe: Gaussian, stored: Sequence[Gaussian]) -> Float[np.ndarray, "sites"]:
    return np.sqrt(np.array([wasserstein.squared_distance(probe, site) for site in stored]))


def temperatures(
    selector: Selector, pretrained: Pretrained, revisions: Sequence[Revision]
) -> Float[np.ndarray, "blocks"]:
    if selector.learned and revisions:
        return revisions[-1].read("temperatures")["temperatures"]
    blocks = pretrained.transformer.blocks
    return schedules.temperatures(selector.schedule, selector.span, selector.floor, blocks)


def mixture_of(hashes: Sequence[str], distances: np.ndarray, temperatures: np.ndarray) -> Mixture:
    weights = wasserstein.mixture_weights(distances, temperatures).tolist() if hashes else []
    return dict(zip(hashes, weights, strict=True))


def router(selector: Selector, pretrained: Pretrained, revisions: Sequence[Revision]) -> Router:
    stored, hashes = each(stored_statistics, revisions), [x.sha256 for x in revisions]
    by_block = temperatures(selector, pretrained, revisions)
    # A run routes each test set after every site, and its statistics never change.
    probes: weakref.WeakKeyDictionary[Crops, Gaussian]
    probes = pretrained.once("probes", weakref.WeakKeyDictionary)

    def route(crops: Crops) -> Route:
        if crops not in probes:
            sample = crops.take(seeded_sample(len(crops), selector.probe_images))
            features = selector_features(selector, pretrained, sample)
            probes[crops] = wasserstein.probe_gaussian(features)
        distances = distances_to(probes[crops], stored)
        nearest = revisions[int(distances.argmin())]
        return Route(nearest.site, mixture_of(hashes, distances, by_block))

    return route
