"""Checkpoints of CLIP, in open_clip's and transformers' layout, and of DINOv2, as parameters."""

import itertools
import re

import jax
import numpy as np
from jaxtyping import PyTree

from lreid_jax.backbones import architecture
from lreid_jax.backbones.pixels import CLIP_REID, IMAGENET
from lreid_jax.backbones.positions import bicubic_matrix, mapped, resize_positions, square_of
from lreid_jax.backbones.protocol import InputForm
from lreid_jax.backbones.transformer import BlockShape
from lreid_jax.backbones.vit import VisionTransformer
from lreid_jax.backbones.weights import Network, Weights, require_all_used
from lreid_jax.runtime.errors import LreidError

PRETRAINING_MEAN = np.array([0.48145466, 0.4578275, 0.40821073], np.float32)
PRETRAINING_STD = np.array([0.26862954, 0.26130258, 0.27577711], np.float32)
DRAWN_TOKENS = 12  # As many as a prompt has.

OPEN_CLIP, TRANSFORMERS, DINOV2 = range(3)
# From our name to its name in each of those layouts.
Names = dict[str, tuple[str, ...]]
BLOCK_NAMES: Names = {
    "attention_norm": ("ln_1", "layer_norm1", "norm1"),
    "query": ("attn.in_proj", "self_attn.q_proj", "attention.attention.query"),
    "key": ("attn.in_proj", "self_attn.k_proj", "attention.attention.key"),
    "value": ("attn.in_proj", "self_attn.v_proj", "attention.attention.value"),
    "output": ("attn.out_proj", "self_attn.out_proj", "attention.output.dense"),
    "mlp_norm": ("ln_2", "layer_norm2", "norm2"),
    "expand": ("mlp.c_fc", "mlp.fc1", "mlp.fc1"),
    "contract": ("mlp.c_proj", "mlp.fc2", "mlp.fc2"),
}
LAYER_SCALES = {"output": "layer_scale1.lambda1", "contract": "layer_scale2.lambda1"}
IMAGE_NAMES: Names = {
    "blocks": ("visual.transformer.resblocks", "vision_model.encoder.layers", "encoder.layer"),
    "patches": (
        "visual.conv1.weight",
        "vision_model.embeddings.patch_embedding.weight",
        "embeddings.patch_embeddings.projection.weight",
    ),
    "class_token": (
        "visual.class_embedding",
        "vision_model.embeddings.class_embedding",
        "embeddings.cls_token",
    ),
    "positions": (
        "visual.positional_embedding",
        "vision_model.embeddings.position_embedding.weight",
        "embeddings.position_embeddings",
    ),
    "first_norm": ("visual.ln_pre", "vision_model.pre_layrnorm", ""),
    "last_norm": ("visual.ln_post", "vision_model.post_layernorm", "layernorm"),
    "project": ("visual.proj", "visual_projection.weight", ""),
}
TEXT_NAMES: Names = {
    "blocks": ("transformer.resblocks", "text_model.encoder.layers"),
    "tokens": ("token_embedding.weight", "text_model.embeddings.token_embedding.weight"),
    "positions": ("positional_embedding", "text_model.embeddings.position_embedding.weight"),
    "last_norm": ("ln_final", "text_model.final_layer_norm"),
    "project": ("text_projection", "text_projection.weight"),
}
IMAGE_TENSORS = r"(visual\.|vision_model\.|embeddings\.|encoder\.)(?!.*(position_ids|mask_token))"


class Tower:
    """One tower's tensors under our names, whichever layout holds them."""

    def __init__(self, weights: Weights, names: Names, described_as: str = "") -> None:
        self.weights, self.used = weights, set[str]()
        present = set(weights.tensors)
        first = IMAGE_NAMES["patches"]
        self.layout = next((x for x, name in enumerate(first) if name in present), TRANSFORMERS)
        self.names = {ours: row[self.layout] for ours, row in (names | BLOCK_NAMES).items()}
        prefix = self.names["blocks"] + "."
        inside = (name.removeprefix(prefix) for name in present if name.startswith(prefix))
        self.blocks = len({name.partition(".")[0] for name in inside})
        usual = architecture.DINOV2 if self.layout == DINOV2 else architecture.OPENAI
        described = weights.pin.architecture or {}
        self.described = {key: described.get(described_as + key, x) for key, x in usual.items()}

    def read(self, key: str) -> np.ndarray:
        self.used.add(key)
        try:
            return self.weights.tensors[key]
        except KeyError:
            raise LreidError(
                f"{self.weights.pin.source} has no tensor {key}; the backbone must be a CLIP "
                "vision transformer in the layout of open_clip or transformers, DINOv2 or a ResNet"
            ) from None

    def __getitem__(self, name: str) -> np.ndarray:
        tensor = self.read(self.names[name])
        return tensor.T if self.layout == OPEN_CLIP and name == "project" else tensor

    def layer(self, name: str, prefix: str = "") -> dict[str, np.ndarray]:
        key = prefix + self.names[name]
        if key.endswith("in_proj"):
            part = ("query", "key", "value").index(name)
            weight, bias = (
                np.split(self.read(f"{key}_{x}"), 3)[part].copy() for x in ("weight", "bias")
            )
        else:
            weight, bias = self.read(f"{key}.weight"), self.read(f"{key}.bias")
        layer = {"scale" if weight.ndim == 1 else "kernel": weight, "bias": bias}
        if self.layout == DINOV2 and name in LAYER_SCALES:
            layer["scale"] = self.read(prefix + LAYER_SCALES[name])
        return layer

    def shared_params(self) -> PyTree:
        params: PyTree = {"last_norm": self.layer("last_norm")}
        if self.names["project"]:
            params["project"] = {"kernel": self["project"]}
        for index in range(self.blocks):
            prefix = f"{self.names['blocks']}.{index}."
            params[f"block_{index}"] = {name: self.layer(name, prefix) for name in BLOCK_NAMES}
        return params

    def block_shape(self, params: PyTree) -> BlockShape:
        hidden, width = params["block_0"]["expand"]["kernel"].shape
        head_width, activation, epsilon = self.described.values()
        if width % head_width:
            raise LreidError(
                f"{self.weights.pin.source} is {width} wide, which heads of width {head_width} do "
                "not divide; put the checkpoint's own config beside its weights"
            )
        return BlockShape(width // head_width, hidden, activation, epsilon, self.layout == DINOV2)


def read_transformer(weights: Weights, form: InputForm) -> tuple[VisionTransformer, PyTree]:
    tower = Tower(weights, IMAGE_NAMES)
    params, kernel, is_clip = tower.shared_params(), tower["patches"], tower.layout != DINOV2
    width, patch = len(kernel), kernel.shape[-1]
    if min(form.size) < patch:
        raise LreidError(f"height and width must be at least {patch}, the backbone's patch size")
    # Models of format 2 pin no architecture, and were trained with any gaps between patches.
    stride = form.stride if weights.pin.architecture is None else min(form.stride, patch)
    network = VisionTransformer(
        width,
        tower.blocks,
        tower.block_shape(params),
        patch,
        stride,
        form.dtype,
        len(params["project"]["kernel"]) if is_clip else 0,
        CLIP_REID if is_clip else IMAGENET,
    )
    positions, grid = tower["positions"].reshape(-1, width), network.grid(*form.size)
    if not is_clip:  # DINOv2 was trained at several sizes, on the whole grid stretched.
        positions = mapped(positions, *(bicubic_matrix(n, len(square_of(positions))) for n in grid))
        positions[1:] += tower.read(tower.names["patches"].replace("weight", "bias"))
    elif form.native:
        positions = resize_positions(positions, grid, stride / patch)
        kernel, offset = _with_pretraining_scale(kernel)
        positions[1:] += offset
    else:
        positions = resize_positions(positions, grid)
    params |= {
        "patches": {"kernel": kernel.reshape(width, -1)},
        "class_token": tower["class_token"].reshape(width),
        "positions": positions,
    } | ({"first_norm": tower.layer("first_norm")} if is_clip else {})
    require_all_used(weights, tower.used, re.compile(IMAGE_TENSORS))
    return network, jax.device_put(params)


def _with_pretraining_scale(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A patch kernel and an offset that turn our normalised pixels into CLIP's on the way."""
    ours = CLIP_REID
    shift, gain = (ours.mean - PRETRAINING_MEAN) / PRETRAINING_STD, ours.std / PRETRAINING_STD
    return kernel * gain[:, None, None], kernel.sum(axis=(2, 3)) @ shift


def draw_clip(
    width: int = 128,
    text_width: int = 64,
    blocks: int = 2,
    patch: int = 8,
    grid: int = 4,
    projection: int = 32,
) -> dict[str, np.ndarray]:
    """A random CLIP in the open_clip layout, by default a small one."""
    shapes: dict[str, tuple[int, ...]] = {
        "visual.conv1.weight": (width, 3, patch, patch),
        "visual.class_embedding": (width,),
        "visual.positional_embedding": (1 + grid**2, width),
        "visual.proj": (width, projection),
        "token_embedding.weight": (DRAWN_TOKENS, text_width),
        "positional_embedding": (DRAWN_TOKENS, text_width),
        "text_projection": (text_width, projection),
    }
    layers: dict[str, tuple[int, ...]]
    layers = {"visual.ln_pre.": (width,), "visual.ln_post.": (width,), "ln_final.": (text_width,)}
    for (tower, d), index in itertools.product(
        (("visual.", width), ("", text_width)), range(blocks)
    ):
        block = {
            "ln_1.": (d,),
            "ln_2.": (d,),
            "attn.in_proj_": (3 * d, d),
            "attn.out_proj.": (d, d),
            "mlp.c_fc.": (4 * d, d),
            "mlp.c_proj.": (d, 4 * d),
        }
        layers |= {f"{tower}transformer.resblocks.{index}.{k}": v for k, v in block.items()}
    for layer, shape in layers.items():
        shapes |= {f"{layer}weight": shape, f"{layer}bias": shape[:1]}
    rng = np.random.default_rng(0)
    return {
        name: rng.normal(len(shape) == 1 and name.endswith("weight"), 0.05, shape).astype(
            np.float32
        )
        for name, shape in shapes.items()
    }


TRANSFORMER = Network("backbone", ("open_clip_model.safetensors", "model.safetensors"), draw_clip)
