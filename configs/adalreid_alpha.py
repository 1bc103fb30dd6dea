"""AdalReID's figure that varies alpha, here at rank 64.

Published: alpha 256 gives 81.7 seen and unseen mAP, and eight times the rank is worse.

lreid sweep --config adalreid_alpha --workdir runs/adalreid_alpha --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import Variant, adalreid_similarity

VARIANTS = {"alpha 256": adalreid_similarity.DEFAULT} | {
    f"alpha {alpha}": Variant({"adalreid.lora.alpha": alpha}) for alpha in (64, 128, 512)
}


def get_config() -> ConfigDict:
    return adalreid_similarity.get_config()
