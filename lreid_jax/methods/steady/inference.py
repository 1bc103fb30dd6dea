"""Recognising a site by its look, and embedding with its adapter or with the average of all."""

import collections
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, PyTree

from lreid_jax.backbones.pretrained import Pretrained
from lreid_jax.data.crops import Crops
from lreid_jax.data.sampling import seeded_sample
from lreid_jax.inference.encoder import Encoder, features_of, merged_tower
from lreid_jax.inference.readouts import MeanPatch, plain_head
from lreid_jax.inference.routing import Route, Router
from lreid_jax.methods.adapters import adapted, each
from lreid_jax.methods.steady import Steady
from lreid_jax.selection.recognition import Recogniser, Signature
from lreid_jax.store.model_folder import Mixture, Revision


def plain_tower(pretrained: Pretrained) -> PyTree:
    return pretrained.once("plain", lambda: merged_tower(pretrained.dtype, pretrained.params))


def looks(method: Steady, pretrained: Pretrained, crops: Crops) -> Float[np.ndarray, "crops width"]:
    early = MeanPatch(pretrained.transformer, method.recognition.block)
    return features_of(crops, early, plain_tower(pretrained), pretrained.size, "recognising")


def stored_signature(revision: Revision) -> Signature:
    arrays = revision.read("signature.")
    return Signature(*(arrays[f"signature.{name}"] for name in Signature._fields))


def router(method: Steady, pretrained: Pretrained, revisions: Sequence[Revision]) -> Router:
    recogniser = Recogniser(each(stored_signature, revisions))
    counts = collections.Counter(revision.sha256 for revision in revisions)
    blocks = pretrained.transformer.blocks
    average = {sha256: [count / len(revisions)] * blocks for sha256, count in counts.items()}

    def route(crops: Crops) -> Route:
        sample = seeded_sample(len(crops), method.recognition.probe_images)
        probe = looks(method, pretrained, crops.take(sample))
        present = tuple(revisions[index].site for index in recogniser.surely_present(probe))
        if (found := recogniser.recognise(probe)) is None:
            return Route(None, average, present)
        return Route(revisions[found].site, revisions[found].mixture, present)

    return route


def encoder(
    method: Steady, pretrained: Pretrained, revisions: Sequence[Revision], mixture: Mixture
) -> Encoder:
    params = {"tower": pretrained.params, **adapted(method.lora, revisions, mixture)}
    params |= _mean_head("head", revisions) if mixture else plain_head(pretrained.params)
    if len(mixture) > 1 and method.halves:
        params["halves"] = _mean_head("halves", revisions) | {"weight": np.float32(method.halves)}
    return Encoder(pretrained.backbone, params, pretrained.size)


def _mean_head(name: str, revisions: Sequence[Revision]) -> PyTree:
    heads = [revision.read(f"{name}.") for revision in revisions]
    return {
        part: np.mean([head[f"{name}.{part}"] for head in heads], axis=0)
        for part in ("centre", "projection")
    }
