"""For your own sites, at 256x128. `lreid learn` uses it, and every other config starts from it.

python -m lreid_jax.main --config default --workdir runs/mine --config.domains=shop.csv,depot/

Its values stand where the settings are declared: in `settings/general.py` and with each method.
"""

from ml_collections import ConfigDict

from lreid_jax.settings.checked import all_settings
from lreid_jax.settings.loading import as_config


def get_config() -> ConfigDict:
    return as_config({key: setting.default for key, setting in all_settings().items()})
