"""All of Market-1501 under its standard protocol, in about an hour on two CPU cores.

python -m lreid_jax.main --config market_fast --workdir runs/market --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.domains = ("market1501",)
    config.min_steps = config.max_steps = 2500
    config.evaluate = "last"
    return config
