"""Saves every objective's loss terms and gradient, on however many devices there are."""

import sys

import jax
import numpy as np

from lreid_jax import devices
from lreid_jax.data.augmentation import Augmentation
from lreid_jax.models import lora
from lreid_jax.models.clip_weights import CLIP, Clip
from lreid_jax.models.resnet_weights import RESNET, read_resnet
from lreid_jax.models.weights import load_weights
from lreid_jax.training import clip_reid
from lreid_jax.training.composed import ComposedObjective
from lreid_jax.training.proxies import ProxyObjective
from lreid_jax.training.step import terms_and_gradients
from lreid_jax.training.terms import Distillation, Identity

rng = np.random.default_rng(0)
clip = Clip(load_weights(CLIP, "random"), (32, 16), 8, "float32")
tower, augment, labels = (
    clip.image_tower,
    Augmentation(0.5, 1, 0.5, 0.3),
    np.repeat(np.arange(4), 4),
)
blank = lora.new_adapter(clip.image_params, ("q", "v"), 2, rng)
adapter = jax.tree.map(lambda x: rng.normal(0, 0.05, x.shape).astype(np.float32), blank)
frozen = {
    "tower": clip.image_params,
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
        clip_reid.ImageObjective(tower, augment),
        {"adapter": adapter, "heads": heads},
        frozen,
        images,
        {"labels": labels},
    ),
    # Twelve images, which eight devices do not divide.
    (
        ProxyObjective(tower, augment),
        {"adapter": adapter, "proxies": rng.normal(size=(8, 128))},
        frozen,
        jax.tree.map(lambda x: x[:12], images),
        {"labels": labels[:12]},
    ),
    (
        clip_reid.PromptObjective(clip.text_tower),
        {"prompts": rng.normal(size=(8, 4, 64))},
        clip.text_params,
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
