"""Saves every objective's loss terms and gradient, on however many devices there are."""

import sys

import jax
import numpy as np

from lreid_jax.backbones import lora
from lreid_jax.backbones.clip_text import read_text_tower
from lreid_jax.backbones.protocol import InputForm
from lreid_jax.backbones.resnet_weights import RESNET, read_resnet
from lreid_jax.backbones.vit_weights import TRANSFORMER, read_transformer
from lreid_jax.backbones.weights import load_weights
from lreid_jax.methods.adapters import ThroughAdapter
from lreid_jax.methods.clipreid import objectives as clip_reid
from lreid_jax.methods.steady.objective import ProxyObjective
from lreid_jax.methods.tuned.composed import ComposedObjective
from lreid_jax.methods.tuned.terms import Distillation, Identity
from lreid_jax.runtime import devices
from lreid_jax.training.augmentation import Augmentation
from lreid_jax.training.step import terms_and_gradients

rng = np.random.default_rng(0)
weights = load_weights(TRANSFORMER, "random")
backbone, tower = read_transformer(weights, InputForm((32, 16), 8, "float32"))
text_tower, text_params = read_text_tower(weights, "float32")
forward, augment, labels = (
    ThroughAdapter(backbone),
    Augmentation(0.5, 1, 0.5, 0.3),
    np.repeat(np.arange(4), 4),
)
blank = lora.new_adapter(tower, ("q", "v"), 2, rng)
adapter = jax.tree.map(lambda x: rng.normal(0, 0.05, x.shape).astype(np.float32), blank)
frozen = {
    "tower": tower,
    "weights": np.ones(2),
    "classes": 4,
    "texts": rng.normal(size=(8, 32)),
}
images = {
    "pixels": rng.integers(0, 256, (16, 32, 16, 3), np.uint8),
    "seeds": np.arange(16, dtype=np.uint32),
}
heads = clip_reid.new_heads(tower, 4, 8, rng)
prompt_batch = {"features": rng.normal(size=(16, 32)), "person": labels, "real": np.arange(16) < 14}
resnet, units = read_resnet(load_weights(RESNET, "random"), "float32")
student, teacher = (
    {
        "backbone": {
            name: {k: x[k] for k in ("kernel", "scale", "bias")} for name, x in units.items()
        },
        "heads": {"classifier": rng.normal(0, 0.1, (8, 256)), "scales": np.ones((2, 256))},
    }
    for _ in range(2)
)
cases = [
    # Batch norms must leave out the rows that pad twelve images to sixteen.
    (
        ComposedObjective(resnet, augment, (Identity(), Distillation(1, 2))),
        student,
        {"teacher": teacher, "classes": 4, "all_classes": 8, "neck_of": np.arange(8) // 4},
        jax.tree.map(lambda x: x[:12], images | {"real": np.ones(16, np.float32)}),
        {"labels": labels[:12], "seed": np.uint32(0)},
    ),
    (
        clip_reid.ImageObjective(forward, augment),
        {"adapter": adapter, "heads": heads},
        frozen,
        images,
        {"labels": labels},
    ),
    # Twelve images, which eight devices do not divide.
    (
        ProxyObjective(forward, augment),
        {"adapter": adapter, "proxies": rng.normal(size=(8, 128))},
        frozen,
        jax.tree.map(lambda x: x[:12], images),
        {"labels": labels[:12]},
    ),
    (
        clip_reid.PromptObjective(text_tower),
        {"prompts": rng.normal(size=(8, 4, 64))},
        text_params,
        np.arange(4),
        prompt_batch,
    ),
]


def outcome(objective, params, frozen, rows, whole):
    count = len(jax.tree.leaves(rows)[0])
    step = devices.parallel(
        lambda p, s, shard: terms_and_gradients(objective, count, p, s[0], shard, s[1])
    )
    return step(params, (frozen, whole), devices.shard(rows, count))


np.savez(
    sys.argv[1], *jax.tree.leaves([outcome(*case) for case in cases]), devices=jax.device_count()
)
