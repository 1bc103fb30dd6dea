"""The merged model as a folder that `CLIPVisionModelWithProjection.from_pretrained` loads."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from lreid_jax.backbones.positions import bicubic_matrix, mapped
from lreid_jax.backbones.vit import VisionTransformer
from lreid_jax.backbones.vit_weights import BLOCK_NAMES, IMAGE_NAMES, TRANSFORMERS
from lreid_jax.inference.encoder import Encoder
from lreid_jax.runtime import files, outputs
from lreid_jax.runtime.errors import LreidError
from lreid_jax.store.model_folder import pack

BILINEAR = 2  # Pillow's number for it.
USAGE = "call the model with interpolate_pos_encoding=True, and scale image_embeds to unit length"


def square_positions(positions: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """transformers holds only square grids. This one turns into ours when it is resized."""
    return mapped(positions, *(np.linalg.pinv(bicubic_matrix(side, max(grid))) for side in grid))


def _tensors(
    tower: VisionTransformer, encoder: Encoder, grid: tuple[int, int]
) -> dict[str, np.ndarray]:
    params = jax.device_get(encoder.params["tower"])
    name = {ours: theirs[TRANSFORMERS] for ours, theirs in IMAGE_NAMES.items()}
    # The projection has no bias there, so the centre goes into the norm before it.
    last_norm = params["last_norm"] | {
        "bias": params["last_norm"]["bias"] - encoder.params["centre"]
    }
    layers = {name["first_norm"]: params["first_norm"], name["last_norm"]: last_norm}
    for index in range(tower.blocks):
        block = params[f"block_{index}"]
        layers |= {
            f"{name['blocks']}.{index}.{theirs[TRANSFORMERS]}": block[ours]
            for ours, theirs in BLOCK_NAMES.items()
        }
    return {
        name["patches"]: params["patches"]["kernel"].reshape(
            tower.width, 3, tower.patch, tower.patch
        ),
        name["class_token"]: params["class_token"],
        name["positions"]: square_positions(params["positions"], grid),
        name["project"]: encoder.params["projection"],
    } | {
        f"{prefix}.{'bias' if part == 'bias' else 'weight'}": tensor
        for prefix, layer in layers.items()
        for part, tensor in layer.items()
    }


def write(encoder: Encoder, description: dict[str, Any], out: Path) -> None:
    tower, preprocessing = encoder.backbone, description["preprocessing"]
    if not (isinstance(tower, VisionTransformer) and tower.projection):
        raise LreidError("only a CLIP is exported for transformers; export it as onnx or stablehlo")
    if tower.stride != tower.patch:
        raise LreidError(
            f"transformers' CLIP has no stride but the patch size, {tower.patch}, and this model's "
            f"is {tower.stride}; export it as onnx or stablehlo"
        )
    size = {side: preprocessing[side] for side in ("height", "width")}
    grid = tower.grid(**size)
    documents = {
        "config.json": {
            "architectures": ["CLIPVisionModelWithProjection"],
            "model_type": "clip_vision_model",
            "hidden_act": tower.shape.activation,
            "hidden_size": tower.width,
            "intermediate_size": tower.shape.hidden,
            "num_attention_heads": tower.shape.heads,
            "num_hidden_layers": tower.blocks,
            "layer_norm_eps": tower.shape.epsilon,
            "image_size": max(grid) * tower.patch,
            "patch_size": tower.patch,
            "projection_dim": description["dimensions"],
        },
        "preprocessor_config.json": {
            "image_processor_type": "CLIPImageProcessor",
            "size": size,
            "resample": BILINEAR,
            "do_center_crop": False,
            "image_mean": [preprocessing["mean"]] * 3,
            "image_std": [preprocessing["std"]] * 3,
        },
        "lreid.json": description | {"usage": USAGE},
    }
    with outputs.drafting(out) as draft:
        files.write_bytes(draft / "model.safetensors", pack(_tensors(tower, encoder, grid))[0])
        for name, document in documents.items():
            files.write_json(draft / name, document)
