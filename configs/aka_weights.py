"""AKA's figures that vary the weights of plasticity and stability. The grid is our choice.

Published for the weights 1 and 5e-4: 32.3 seen and 44.3 unseen mAP.

lreid sweep --config aka_weights --workdir runs/aka_weights --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import Variant, aka_order1

VARIANTS = {
    "AKA": aka_order1.VARIANTS["AKA"],
    **{f"plasticity {weight}": Variant({"aka.plasticity": weight}) for weight in (0.1, 0.5, 2, 5)},
    **{
        f"stability {weight}": Variant({"aka.stability": weight})
        for weight in (5e-5, 5e-3, 0.1, 10)
    },
}


def get_config() -> ConfigDict:
    return aka_order1.get_config()
