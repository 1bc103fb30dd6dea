"""AdalReID's Table 5: five domains in order 2, against CLIP-ReID tuned on each in turn.

Published mAP: 72.9 seen and 76.6 unseen, against 66.4 and 72.6.

lreid sweep --config adalreid_order2 --workdir runs/adalreid_order2 --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import Variant, adalreid_order1

VARIANTS = {
    "AdalReID": Variant(
        {},
        {
            "market1501": (82.0, 92.3),
            "cuhk_sysu": (92.2, 93.2),
            "dukemtmc": (79.0, 88.0),
            "msmt17": (47.4, 71.5),
            "cuhk03": (64.1, 66.1),
            "seen": (72.9, 82.2),
            "unseen": (76.6, 70.8),
        },
    ),
    "CLIP-ReID": Variant(
        {"method": "clipreid"},
        {
            "market1501": (79.1, 90.7),
            "cuhk_sysu": (88.9, 89.9),
            "dukemtmc": (60.1, 75.6),
            "msmt17": (30.1, 56.4),
            "cuhk03": (73.6, 75.3),
            "seen": (66.4, 77.6),
            "unseen": (72.6, 65.9),
        },
    ),
}


def get_config() -> ConfigDict:
    config = adalreid_order1.get_config()
    config.domains = ("order2",)
    return config
