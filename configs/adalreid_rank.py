"""AdalReID's figure that varies the rank. We hold alpha at four times the rank.

Published: scores rise from rank 16 to rank 64, which gives 81.7 seen and unseen mAP.

lreid sweep --config adalreid_rank --workdir runs/adalreid_rank --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import Variant, adalreid_similarity

VARIANTS = {
    f"rank {rank}": Variant({"adalreid.lora.rank": rank, "adalreid.lora.alpha": 4 * rank})
    for rank in (16, 32)
} | {"rank 64": adalreid_similarity.DEFAULT}


def get_config() -> ConfigDict:
    return adalreid_similarity.get_config()
