"""AdalReID's figure that varies how many test images choose the mixture. It trains only once.

Published seen / unseen mAP: 75.6 / 81.5 from two images, and 81.7 / 81.7 from the test set.

lreid sweep --config adalreid_probe --workdir runs/adalreid_probe --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import Variant, adalreid_similarity

VARIANTS = {
    "whole probe": adalreid_similarity.DEFAULT,
    "2 images": Variant({"test_probe": 2}, {"seen": (75.6,), "unseen": (81.5,)}),
    **{f"{count} images": Variant({"test_probe": count}) for count in (4, 8, 16, 32, 64, 128)},
}


def get_config() -> ConfigDict:
    return adalreid_similarity.get_config()
