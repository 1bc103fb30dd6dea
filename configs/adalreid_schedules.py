"""AdalReID's figure of the five temperature schedules, whose formulas are our choice.

Published: the cosine gives 81.7 seen and unseen mAP; convex ones help seen sets and hurt unseen.

lreid sweep --config adalreid_schedules --workdir runs/adalreid_schedules --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import Variant, adalreid_similarity

VARIANTS = {"cosine": adalreid_similarity.DEFAULT} | {
    name: Variant({"adalreid.selector.schedule": name})
    for name in ("exponential", "linear", "logarithmic", "square_root")
}


def get_config() -> ConfigDict:
    return adalreid_similarity.get_config()
