"""AKA's table for CRL-ReID in 10 steps. The one test set is reported as "unseen".

Published mAP: AKA 49.7, CRL-T 44.1, joint training with triplets 66.7.

lreid sweep --config crl_10step --workdir runs/crl_10step --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import Variant, crl_5step

VARIANTS = {
    "SFT": Variant({"method": "sft"}, {"unseen": (31.7, 40.3)}),
    "SFT-T": Variant({"method": "sft_t"}, {"unseen": (31.7, 40.5)}),
    "SPD": Variant({"method": "spd"}, {"unseen": (40.3, 47.5)}),
    "LwF": Variant({"method": "lwf"}, {"unseen": (42.8, 51.7)}),
    "CRL": Variant({"method": "crl"}, {"unseen": (43.8, 54.7)}),
    "CRL-T": Variant({"method": "crl_t"}, {"unseen": (44.1, 54.8)}),
    "AKA": Variant({"method": "aka"}, {"unseen": (49.7, 58.8)}),
    "Joint-CE": Variant({"method": "joint"}, {"unseen": (64.8, 75.3)}),
    "Joint-CE-T": Variant({"method": "joint_t"}, {"unseen": (66.7, 78.6)}),
}


def get_config() -> ConfigDict:
    config = crl_5step.get_config()
    config.domains = ("crl_10step",)
    config.epoch_steps = 75
    return config
