"""AKA's main table, and its curves of first-domain and unseen scores: nine methods in order 1.

Published mAP of AKA, as the mean of five seeds: 32.3 seen and 44.3 unseen. PatchKD's authors
reran it and got 40.8 and 47.6, with LwF at 40.2 seen.

lreid sweep --config aka_order1 --workdir runs/aka_order1 --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import Variant, default

VARIANTS = {
    "SFT": Variant(
        {"method": "sft"},
        {
            "market1501": (24.1,),
            "cuhk_sysu": (30.5,),
            "dukemtmc": (14.4,),
            "msmt17": (12.0,),
            "cuhk03": (45.6,),
            "seen": (25.3, 37.4),
            "unseen": (35.2, 31.1),
        },
    ),
    "SFT-T": Variant(
        {"method": "sft_t"},
        {
            "market1501": (25.8,),
            "cuhk_sysu": (32.0,),
            "dukemtmc": (15.1,),
            "msmt17": (13.8,),
            "cuhk03": (48.0,),
            "seen": (26.9, 38.7),
            "unseen": (37.1, 34.3),
        },
    ),
    "SPD": Variant(
        {"method": "spd"},
        {
            "market1501": (30.5,),
            "cuhk_sysu": (37.6,),
            "dukemtmc": (14.6,),
            "msmt17": (12.2,),
            "cuhk03": (40.7,),
            "seen": (27.1, 38.1),
            "unseen": (36.3, 32.9),
        },
    ),
    "LwF": Variant(
        {"method": "lwf"},
        {
            "market1501": (47.1,),
            "cuhk_sysu": (43.9,),
            "dukemtmc": (16.0,),
            "msmt17": (14.8,),
            "cuhk03": (26.1,),
            "seen": (29.6, 39.4),
            "unseen": (38.3, 36.9),
        },
    ),
    "CRL": Variant(
        {"method": "crl"},
        {
            "market1501": (48.5,),
            "cuhk_sysu": (45.2,),
            "dukemtmc": (16.2,),
            "msmt17": (16.1,),
            "cuhk03": (28.1,),
            "seen": (30.8, 40.4),
            "unseen": (38.5, 36.7),
        },
    ),
    "CRL-T": Variant(
        {"method": "crl_t"},
        {
            "market1501": (49.2,),
            "cuhk_sysu": (45.6,),
            "dukemtmc": (15.9,),
            "msmt17": (15.8,),
            "cuhk03": (26.5,),
            "seen": (30.6, 39.8),
            "unseen": (39.6, 38.1),
        },
    ),
    "AKA": Variant(
        {"method": "aka"},
        {
            "market1501": (51.2, 72.0),
            "cuhk_sysu": (47.5, 45.1),
            "dukemtmc": (18.7, 33.1),
            "msmt17": (16.4, 37.6),
            "cuhk03": (27.7, 27.6),
            "seen": (32.3, 43.1),
            "unseen": (44.3, 40.4),
        },
    ),
    "Joint-CE": Variant(
        {"method": "joint"},
        {
            "market1501": (71.9,),
            "cuhk_sysu": (61.2,),
            "dukemtmc": (65.1,),
            "msmt17": (25.3,),
            "cuhk03": (48.7,),
            "seen": (54.4, 64.7),
            "unseen": (50.6, 48.1),
        },
    ),
    "Joint-CE-T": Variant(
        {"method": "joint_t"},
        {
            "market1501": (74.8,),
            "cuhk_sysu": (63.3,),
            "dukemtmc": (68.3,),
            "msmt17": (27.9,),
            "cuhk03": (50.8,),
            "seen": (57.0, 67.7),
            "unseen": (53.5, 50.0),
        },
    ),
}


def get_config() -> ConfigDict:
    config = default.get_config()
    config.method = "aka"
    config.domains, config.unseen = ("order1",), ("lreid_unseen",)
    config.unseen_splits, config.unseen_score = "first", "pooled"
    config.subset.train_people = 500
    config.batch_size, config.epochs, config.epoch_steps = 128, 50, 150
    config.min_steps = config.max_steps = 0
    # As in the authors' code: one drop, in the first domain, and the graph's rate halves for each.
    config.cnn.update(schedule="drops", warmup=0, drop_epochs=(25,), restart=False)
    config.aka.update(kernel_scale=1.0, graph_decay=0.5)
    return config
