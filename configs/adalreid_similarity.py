"""AdalReID's figure of how alike its domains are, and the run that all its ablations vary.

Published mAP: 81.7 seen and 81.7 on CUHK02. The matrix is in the run's report.html.

lreid sweep --config adalreid_similarity --workdir runs/adalreid_similarity --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import Variant, adalreid_order1

DEFAULT = Variant({}, {"seen": (81.7, 90.2), "unseen": (81.7, 81.0)})
VARIANTS = {"AdalReID": DEFAULT}


def get_config() -> ConfigDict:
    config = adalreid_order1.get_config()
    config.domains, config.unseen = ("ablation_order",), ("cuhk02",)
    config.subset.train_people = 0
    return config
