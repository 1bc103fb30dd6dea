"""Real CLIP weights learn three sites of drawn pedestrians, in minutes on a CPU.

python -m lreid_jax.main --config demo --workdir runs/demo
"""

from ml_collections import ConfigDict

from lreid_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.domains = ("drawn_street", "drawn_mall", "drawn_night")
    config.unseen = ("drawn_station",)
    config.drawn_people = 32
    config.height, config.width = 96, 48
    config.batch_size = 16
    config.min_steps = config.max_steps = 40
    config.max_epochs = 0
    config.pad = 4
    config.steady.warmup = config.adalreid.warmup = config.clipreid.warmup = 10
    config.adalreid.prompts.max_steps = config.clipreid.prompts.max_steps = 10
    config.adalreid.selector.update(statistics_images=64, probe_images=32)
    return config
