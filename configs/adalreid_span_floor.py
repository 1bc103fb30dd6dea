"""AdalReID's figures that vary a and b in the temperature a * g + b. The grid is our choice.

Published: a = 0.5 and b = 0.1 give 81.7 seen and unseen mAP, and a trades one against the other.

lreid sweep --config adalreid_span_floor --workdir runs/adalreid_span_floor --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import Variant, adalreid_similarity

VARIANTS = {
    "a = 0.5, b = 0.1": adalreid_similarity.DEFAULT,
    **{f"a = {a}": Variant({"adalreid.selector.span": a}) for a in (0.1, 0.25, 1.0, 2.0)},
    **{f"b = {b}": Variant({"adalreid.selector.floor": b}) for b in (0.01, 0.05, 0.2, 0.5)},
}


def get_config() -> ConfigDict:
    return adalreid_similarity.get_config()
