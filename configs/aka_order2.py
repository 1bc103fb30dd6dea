"""AKA's curves of first-domain and unseen scores in order 2.

Published: AKA's first domain loses 29.3 mAP by the end. AdalReID's paper quotes 38.6 seen and 40.6
unseen mAP for AKA, and 37.6 and 43.9 for CRL.

lreid sweep --config aka_order2 --workdir runs/aka_order2 --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import Variant, aka_order1

VARIANTS = {label: Variant(row.overrides) for label, row in aka_order1.VARIANTS.items()}


def get_config() -> ConfigDict:
    config = aka_order1.get_config()
    config.domains = ("order2",)
    return config
