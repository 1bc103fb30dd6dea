"""AKA with the graphs, losses and rates that its paper describes, in place of its code's.

Published: 32.3 seen and 44.3 unseen mAP. Detached, this form trains the backbone just as LwF does,
so only fused features can show what the graphs add.

lreid sweep --config aka_paper_form --workdir runs/aka_paper_form --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import Variant, aka_order1

VARIANTS = {
    "neck features": Variant({}),
    "fused features": Variant({"aka.fused_scores": True}),
}


def get_config() -> ConfigDict:
    config = aka_order1.get_config()
    config.aka.update(form="paper", graph_decay=0.0)
    config.cnn.update(drop_epochs=(25, 35), restart=True)
    config.cnn.distillation.temperature = 1.0
    return config
