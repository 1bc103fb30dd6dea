"""The merged model as a folder that `CLIPVisionModelWithProjection.from_pretrained` loads."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from lreid_jax import files
from lreid_jax.deploy import store
from lreid_jax.errors import LreidError
from lreid_jax.methods.base import Encoder
from lreid_jax.models.clip import ImageTower
from lreid_jax.models.clip_weights import BLOCK_NAMES, IMAGE_NAMES
from lreid_jax.models.transformer import NORM_EPSILON

CUBIC = -0.75  # torch's bicubic coefficient.
BILINEAR = 2  # Pillow's number for it.
USAGE = "call the model with interpolate_pos_encoding=True, and scale image_embeds to unit length"


def bicubic_matrix(outputs: int, inputs: int) -> Float[np.ndarray, "outputs inputs"]:
    """torch's bicubic resize along one axis, with half-pixel centres and clamped edges."""
    centres = (np.arange(outputs) + 0.5) * inputs / outputs - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - centres[:, None])
    near, far = ((CUBIC + 2) * x - (CUBIC + 3)) * x**2 + 1, CUBIC * (((x - 5) * x + 8) * x - 4)
    matrix = np.zeros((outputs, inputs))
    np.add.at(
        matrix, (np.arange(outputs)[:, None], taps.clip(0, inputs - 1)), np.where(x <= 1, near, far)
    )
    return matrix


def square_positions(positions: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """transformers holds only square grids. This one turns into ours when it is resized."""
    rows, columns = (np.linalg.pinv(bicubic_matrix(length, max(grid))) for length in grid)
    square = np.einsum(
        "ar,bc,rcd->abd", rows, columns, positions[1:].reshape(*grid, -1), optimize=True
    )
    return np.concatenate([positions[:1], square.reshape(max(grid) ** 2, -1)], dtype=np.float32)


def _tensors(tower: ImageTower, encoder: Encoder, grid: tuple[int, int]) -> dict[str, np.ndarray]:
    params = encoder.params["tower"]
    name = {ours: theirs for ours, _, theirs in IMAGE_NAMES}
    # The projection has no bias there, so the centre goes into the norm before it.
    last_norm = params["last_norm"] | {
        "bias": params["last_norm"]["bias"] - encoder.params["centre"]
    }
    layers = {name["first_norm"]: params["first_norm"], name["last_norm"]: last_norm}
    for index in range(tower.blocks):
        block = params[f"block_{index}"]
        layers |= {
            f"{name['blocks']}.{index}.{theirs}": block[ours] for ours, _, theirs in BLOCK_NAMES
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
    tower, preprocessing = encoder.tower, description["preprocessing"]
    if not isinstance(tower, ImageTower):
        raise LreidError(
            "transformers' ResNet cannot have this model's last stride of 1; export it as onnx or "
            "stablehlo"
        )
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
            "hidden_act": "quick_gelu",
            "hidden_size": tower.width,
            "intermediate_size": 4 * tower.width,
            "num_attention_heads": tower.heads,
            "num_hidden_layers": tower.blocks,
            "layer_norm_eps": NORM_EPSILON,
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
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".") as parent:
        draft = Path(parent) / out.name
        files.write_bytes(
            draft / "model.safetensors", store.pack(_tensors(tower, encoder, grid))[0]
        )
        for name, document in documents.items():
            files.write_json(draft / name, document)
        shutil.move(draft, out)
