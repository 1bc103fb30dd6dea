"""AKA's table for CRL-ReID in 5 steps. The one test set is reported as "unseen".

Published mAP: AKA 64.2, CRL-T 51.5, joint training with triplets 66.7.

lreid sweep --config crl_5step --workdir runs/crl_5step --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import Variant, aka_order1

VARIANTS = {
    "SFT": Variant({"method": "sft"}, {"unseen": (44.2, 53.4)}),
    "SFT-T": Variant({"method": "sft_t"}, {"unseen": (44.7, 53.9)}),
    "SPD": Variant({"method": "spd"}, {"unseen": (47.1, 54.1)}),
    "LwF": Variant({"method": "lwf"}, {"unseen": (48.7, 59.6)}),
    "CRL": Variant({"method": "crl"}, {"unseen": (51.2, 62.8)}),
    "CRL-T": Variant({"method": "crl_t"}, {"unseen": (51.5, 63.1)}),
    "AKA": Variant({"method": "aka"}, {"unseen": (64.2, 74.9)}),
    "Joint-CE": Variant({"method": "joint"}, {"unseen": (64.8, 75.3)}),
    "Joint-CE-T": Variant({"method": "joint_t"}, {"unseen": (66.7, 78.6)}),
}


def get_config() -> ConfigDict:
    config = aka_order1.get_config()
    config.domains, config.unseen = ("crl_5step",), ("crl_reid",)
    config.unseen_score = "averaged"
    config.subset.train_people = 0
    return config
