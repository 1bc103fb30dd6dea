"""The small protocol on DINOv2-small, at the nearest size that its 14-pixel patches fill.

python -m lreid_jax.main --config small_dinov2 --workdir runs/dinov2 --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import small


def get_config() -> ConfigDict:
    config = small.get_config()
    config.backbone = "facebook/dinov2-small"
    config.height, config.width, config.stride = 126, 70, 14
    return config
