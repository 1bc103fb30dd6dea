"""AKA's ablation of its losses.

Published seen / unseen mAP: 32.3 / 44.3; without stability 29.5 / 41.6; without distillation
28.5 / 42.1.

lreid sweep --config aka_losses --workdir runs/aka_losses --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import Variant, aka_order1

VARIANTS = {
    "AKA": aka_order1.VARIANTS["AKA"],
    "without stability": Variant(
        {"aka.stability": 0}, {"seen": (29.5, 39.6), "unseen": (41.6, 38.3)}
    ),
    "without distillation": Variant(
        {"cnn.distillation.weight": 0}, {"seen": (28.5, 39.1), "unseen": (42.1, 38.9)}
    ),
}


def get_config() -> ConfigDict:
    return aka_order1.get_config()
