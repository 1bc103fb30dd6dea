"""AdalReID's Table 4: five domains in order 1, against CLIP-ReID tuned on each in turn.

Published mAP: 74.8 seen and 77.0 unseen, against 64.5 and 69.6.

lreid sweep --config adalreid_order1 --workdir runs/adalreid_order1 --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import Variant, default

VARIANTS = {
    "AdalReID": Variant(
        {},
        {
            "market1501": (87.7, 94.2),
            "cuhk_sysu": (93.4, 94.1),
            "dukemtmc": (73.9, 85.1),
            "msmt17": (53.0, 75.9),
            "cuhk03": (66.2, 68.1),
            "seen": (74.8, 83.5),
            "unseen": (77.0, 70.8),
        },
    ),
    "CLIP-ReID": Variant(
        {"method": "clipreid"},
        {
            "market1501": (64.4, 82.6),
            "cuhk_sysu": (84.9, 86.2),
            "dukemtmc": (62.5, 78.4),
            "msmt17": (39.2, 65.4),
            "cuhk03": (71.7, 74.4),
            "seen": (64.5, 77.4),
            "unseen": (69.6, 62.1),
        },
    ),
}


def get_config() -> ConfigDict:
    config = default.get_config()
    config.method = "adalreid"
    config.domains, config.unseen = ("order1",), ("lreid_unseen",)
    config.unseen_splits = "first"
    config.subset.train_people = 500
    config.adalreid.selector.update(statistics_images=0, probe_images=0)  # Whole sets.
    config.batch_size, config.epochs = 64, 60
    config.min_steps = config.max_steps = 0
    for recipe in (config.adalreid, config.clipreid):
        recipe.update(triplet="raw", rate=5e-6, head_rate=5e-6, schedule="drops", warmup=10)
        recipe.prompts.update(rate=3.5e-4, max_steps=0)
    return config
