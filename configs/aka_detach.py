"""AKA's figure of the cosine between features and the graphs' output, detached and not.

Published when detached: 32.3 seen and 44.3 unseen mAP. The curves are in report.html.

lreid sweep --config aka_detach --workdir runs/aka_detach --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import Variant, aka_order1

VARIANTS = {
    "detached": aka_order1.VARIANTS["AKA"],
    "not detached": Variant({"aka.detach": False}),
}


def get_config() -> ConfigDict:
    return aka_order1.get_config()
