"""AKA's figure that varies the number of vertices.

Published: 64 give 32.3 seen and 44.3 unseen mAP, and from 32 to 512 it matters little.

lreid sweep --config aka_vertices --workdir runs/aka_vertices --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import Variant, aka_order1

VARIANTS = {"64 vertices": aka_order1.VARIANTS["AKA"]} | {
    f"{count} vertices": Variant({"aka.vertices": count}) for count in (32, 128, 256, 512)
}


def get_config() -> ConfigDict:
    return aka_order1.get_config()
