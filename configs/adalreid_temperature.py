"""AdalReID's ablation of the temperature: scheduled, nearly one-hot, nearly uniform and learned.

Published seen / unseen mAP: 81.7 / 81.7, 82.9 / 79.4, 78.3 / 80.9 and 79.1 / 81.4.

lreid sweep --config adalreid_temperature --workdir DIR --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import Variant, adalreid_similarity

VARIANTS = {
    "scheduled": adalreid_similarity.DEFAULT,
    "one-hot": Variant(
        {"adalreid.selector.schedule": "fixed", "adalreid.selector.floor": 0.05},
        {"seen": (82.9, 90.9), "unseen": (79.4, 78.2)},
    ),
    "uniform": Variant(
        {"adalreid.selector.schedule": "fixed", "adalreid.selector.floor": 2.0},
        {"seen": (78.3, 88.1), "unseen": (80.9, 80.2)},
    ),
    "learned": Variant(
        {"adalreid.selector.learned": True}, {"seen": (79.1, 88.3), "unseen": (81.4, 80.8)}
    ),
}


def get_config() -> ConfigDict:
    return adalreid_similarity.get_config()
