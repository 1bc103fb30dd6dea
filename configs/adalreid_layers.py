"""AdalReID's ablation of the layers that get an adapter.

Published seen mAP runs from 80.3 with Q and V alone to 82.8 with attention and MLP.

lreid sweep --config adalreid_layers --workdir runs/adalreid_layers --config.data_root=DATA
"""

from ml_collections import ConfigDict

from lreid_jax.configs import Variant, adalreid_similarity

VARIANTS = {
    "Q, K, V, output": adalreid_similarity.DEFAULT,
    "Q, V": Variant(
        {"adalreid.lora.targets": "q,v"}, {"seen": (80.3, 89.2), "unseen": (81.0, 79.2)}
    ),
    "Q, K, V": Variant(
        {"adalreid.lora.targets": "q,k,v"}, {"seen": (80.7, 89.5), "unseen": (80.6, 78.1)}
    ),
    "Q, V, output": Variant(
        {"adalreid.lora.targets": "q,v,output"}, {"seen": (81.3, 90.0), "unseen": (82.1, 81.2)}
    ),
    "MLP": Variant(
        {"adalreid.lora.targets": "mlp"}, {"seen": (81.8, 90.2), "unseen": (81.0, 78.5)}
    ),
    "attention and MLP": Variant(
        {"adalreid.lora.targets": "q,k,v,output,mlp"},
        {"seen": (82.8, 91.1), "unseen": (82.0, 81.6)},
    ),
}


def get_config() -> ConfigDict:
    return adalreid_similarity.get_config()
