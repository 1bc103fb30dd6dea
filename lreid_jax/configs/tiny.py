"""Small random networks on drawn pedestrians: a check of the installation, with no download.

python -m lreid_jax.main --config tiny --workdir runs/tiny
"""

from ml_collections import ConfigDict

from lreid_jax.configs import demo


def get_config() -> ConfigDict:
    config = demo.get_config()
    config.backbone = config.inception = config.resnet = "random"
    config.precision = "float32"
    config.drawn_people = 16
    config.height, config.width, config.stride = 32, 16, 8
    config.min_steps = config.max_steps = 30
    config.pad = 1
    config.adalreid.lora.update(rank=4, alpha=16.0)
    config.adalreid.prompts.batch_size = config.clipreid.prompts.batch_size = 16
    config.adalreid.rate = 3e-3
    config.adalreid.selector.update(image_size=75, statistics_images=32, probe_images=16)
    config.adalreid.selector.update(span=0.1, floor=0.02)  # Its distances are smaller.
    config.steady.lora.update(rank=4, alpha=16.0)
    config.steady.rate = 3e-3
    config.steady.recognition.block = 1
    config.clipreid.rate = 1e-3
    config.cnn.update(rate=3e-3, head_rate=1e-2, warmup=3)
    config.cnn.augment.erase = 0.0
    config.aka.vertices = 8
    return config
