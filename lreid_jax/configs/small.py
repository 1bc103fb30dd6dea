"""The small protocol: a benchmark on real images that fits two CPU cores. See docs/results.md.

python -m lreid_jax.main --config small --workdir runs/small --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.domains = ("market1501", "viper", "cuhk03")
    config.unseen = ("cuhk01", "prid", "grid", "ilids")
    config.subset.update(train_people=200, test_people=100, only=("market1501", "cuhk03"))
    config.height, config.width = 128, 64
    config.min_steps = config.max_steps = 150
    config.max_epochs = 0
    config.pad = 5
    config.adalreid.prompts.max_steps = config.clipreid.prompts.max_steps = 60
    config.adalreid.selector.update(statistics_images=384, probe_images=128)
    config.steady.recognition.statistics_images = 384
    return config
