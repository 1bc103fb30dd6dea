"""The stored network: its trained groups, and as "running" the moments of its batch norms."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import PyTree

from lreid_jax.backbones import resnet_weights
from lreid_jax.backbones.batch_norm import NORM_EPSILON
from lreid_jax.backbones.pretrained import Pretrained
from lreid_jax.backbones.protocol import BatchNormed
from lreid_jax.inference.encoder import Encoder
from lreid_jax.methods.one_network import stored_network
from lreid_jax.store.model_folder import Revision

NECK = "neck"
MOMENTS = ("mean", "variance")


def new_neck(width: int) -> PyTree:
    return {"mean": np.zeros(width, np.float32), "variance": np.ones(width, np.float32)}


def newest_network(pretrained: Pretrained, revisions: Sequence[Revision]) -> PyTree:
    if revisions:
        return stored_network(revisions)
    trained, running = dict(pretrained.params), {NECK: new_neck(pretrained.backbone.width)}
    if isinstance(pretrained.backbone, BatchNormed):
        for name, unit in pretrained.params.items():
            running[name] = {part: unit[part] for part in MOMENTS}
            trained[name] = {part: x for part, x in unit.items() if part not in MOMENTS}
    return {"backbone": trained, "running": running, "heads": None}


def encoder(pretrained: Pretrained, revisions: Sequence[Revision]) -> Encoder:
    """The embedding is the output of the newest neck."""
    network = newest_network(pretrained, revisions)
    tower, running = network["backbone"], network["running"]
    neck, scale = running.pop(NECK), network["heads"]["scales"][0] if revisions else 1
    params = {
        "tower": tower | {name: tower[name] | moments for name, moments in running.items()},
        "centre": neck["mean"],
        "projection": np.diag(scale / np.sqrt(neck["variance"] + NORM_EPSILON)),
    }
    if "0_0_shortcut" in running:  # Our ResNet's shapes say all, so it needs no download.
        return Encoder(
            resnet_weights.architecture(tower, pretrained.dtype), params, pretrained.size
        )
    return Encoder(pretrained.backbone, params, pretrained.size)
