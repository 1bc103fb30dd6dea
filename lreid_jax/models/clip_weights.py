"""CLIP checkpoints in the open_clip and the transformers layout, as parameters of our towers."""

import dataclasses
import functools
import itertools

import jax
import numpy as np
from jaxtyping import PyTree

from lreid_jax.errors import LreidError, first_line
from lreid_jax.models.clip import PROMPT, PROMPT_LENGTH, ImageTower, TextTower
from lreid_jax.models.weights import RANDOM, Network, Weights

HEAD_WIDTH = 64  # In every OpenAI CLIP.
PRETRAINING_MEAN = np.array([0.48145466, 0.4578275, 0.40821073], np.float32)
PRETRAINING_STD = np.array([0.26862954, 0.26130258, 0.27577711], np.float32)

# Our name, open_clip's, transformers'.
BLOCK_NAMES = (
    ("attention_norm", "ln_1", "layer_norm1"),
    ("query", "attn.in_proj", "self_attn.q_proj"),
    ("key", "attn.in_proj", "self_attn.k_proj"),
    ("value", "attn.in_proj", "self_attn.v_proj"),
    ("output", "attn.out_proj", "self_attn.out_proj"),
    ("mlp_norm", "ln_2", "layer_norm2"),
    ("expand", "mlp.c_fc", "mlp.fc1"),
    ("contract", "mlp.c_proj", "mlp.fc2"),
)
IMAGE_NAMES = (
    ("blocks", "visual.transformer.resblocks", "vision_model.encoder.layers"),
    ("patches", "visual.conv1.weight", "vision_model.embeddings.patch_embedding.weight"),
    ("class_token", "visual.class_embedding", "vision_model.embeddings.class_embedding"),
    (
        "positions",
        "visual.positional_embedding",
        "vision_model.embeddings.position_embedding.weight",
    ),
    ("first_norm", "visual.ln_pre", "vision_model.pre_layrnorm"),
    ("last_norm", "visual.ln_post", "vision_model.post_layernorm"),
    ("project", "visual.proj", "visual_projection.weight"),
)
TEXT_NAMES = (
    ("blocks", "transformer.resblocks", "text_model.encoder.layers"),
    ("tokens", "token_embedding.weight", "text_model.embeddings.token_embedding.weight"),
    ("positions", "positional_embedding", "text_model.embeddings.position_embedding.weight"),
    ("last_norm", "ln_final", "text_model.final_layer_norm"),
    ("project", "text_projection", "text_projection.weight"),
)


class _Tower:
    """One tower's tensors under our names, whichever layout holds them."""

    def __init__(self, weights: Weights, names: tuple[tuple[str, str, str], ...]) -> None:
        self.tensors, self.source = weights.tensors, weights.pin.source
        self.open_clip = "visual.proj" in set(self.tensors)
        self.names = {row[0]: row[1 if self.open_clip else 2] for row in (*names, *BLOCK_NAMES)}
        prefix = self.names["blocks"] + "."
        self.blocks = len(
            {k[len(prefix) :].split(".")[0] for k in self.tensors if prefix == k[: len(prefix)]}
        )

    def read(self, key: str) -> np.ndarray:
        try:
            return self.tensors[key]
        except KeyError:
            raise LreidError(
                f"{self.source} has no tensor {key}; the backbone must be a CLIP vision "
                "transformer in the open_clip or the transformers layout"
            ) from None

    def __getitem__(self, name: str) -> np.ndarray:
        tensor = self.read(self.names[name])
        return tensor.T if self.open_clip and name == "project" else tensor

    def layer(self, name: str, prefix: str = "") -> dict[str, np.ndarray]:
        key = prefix + self.names[name]
        if key.endswith("in_proj"):
            part = ("query", "key", "value").index(name)
            weight, bias = (
                np.split(self.read(f"{key}_{x}"), 3)[part].copy() for x in ("weight", "bias")
            )
        else:
            weight, bias = self.read(f"{key}.weight"), self.read(f"{key}.bias")
        return {"scale" if weight.ndim == 1 else "kernel": weight, "bias": bias}

    def shared_params(self) -> PyTree:
        params: PyTree = {
            "last_norm": self.layer("last_norm"),
            "project": {"kernel": self["project"]},
        }
        for index in range(self.blocks):
            prefix = f"{self.names['blocks']}.{index}."
            params[f"block_{index}"] = {name: self.layer(name, prefix) for name, *_ in BLOCK_NAMES}
        return params

    def shape(self) -> dict[str, int]:
        projection, width = self["project"].shape
        heads = width // HEAD_WIDTH
        return {"width": width, "blocks": self.blocks, "heads": heads, "projection": projection}


@dataclasses.dataclass(frozen=True)
class Clip:
    """Both frozen towers, for images of one size. Each part is read on first use."""

    weights: Weights
    size: tuple[int, int]
    stride: int
    dtype: str
    # Whether patches are as far apart, and pixels as scaled, as in CLIP's pretraining.
    native_input: bool = False

    @functools.cached_property
    def image_tower(self) -> ImageTower:
        tower = _Tower(self.weights, IMAGE_NAMES)
        patch = tower["patches"].shape[-1]
        if min(self.size) < patch:
            raise LreidError(
                f"height and width must be at least {patch}, the backbone's patch size"
            )
        return ImageTower(**tower.shape(), patch=patch, stride=self.stride, dtype=self.dtype)  # type: ignore[arg-type]

    @functools.cached_property
    def image_params(self) -> PyTree:
        tower, grid = _Tower(self.weights, IMAGE_NAMES), self.image_tower.grid(*self.size)
        kernel, positions = tower["patches"], tower["positions"]
        if self.native_input:
            positions = resize_positions(positions, grid, self.stride / self.image_tower.patch)
            kernel, offset = _with_pretraining_scale(kernel)
            positions[1:] += offset
        else:
            positions = resize_positions(positions, grid)
        params = tower.shared_params() | {
            "patches": {"kernel": kernel.reshape(len(kernel), -1)},
            "class_token": tower["class_token"],
            "positions": positions,
            "first_norm": tower.layer("first_norm"),
        }
        return jax.device_put(params)

    def resized(self, params: PyTree, size: tuple[int, int]) -> PyTree:
        """The image tower's `params` for the same views at another size."""
        if size == self.size:
            return params
        positions, grid = np.asarray(params["positions"]), self.image_tower.grid
        patches = positions[1:].reshape(*grid(*self.size), -1)
        return params | {"positions": _stretched(positions[:1], patches, grid(*size))}

    @functools.cached_property
    def text_tower(self) -> TextTower:
        return TextTower(**_Tower(self.weights, TEXT_NAMES).shape(), dtype=self.dtype)  # type: ignore[arg-type]

    @functools.cached_property
    def text_params(self) -> PyTree:
        tower = _Tower(self.weights, TEXT_NAMES)
        return tower.shared_params() | {
            "template": tower["tokens"][prompt_tokens(self.weights)],
            "positions": tower["positions"][:PROMPT_LENGTH],
        }


def _with_pretraining_scale(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A patch kernel and an offset that turn our normalised pixels into CLIP's on the way."""
    ours = ImageTower.preprocessing
    shift, gain = (ours.mean - PRETRAINING_MEAN) / PRETRAINING_STD, ours.std / PRETRAINING_STD
    return kernel * gain[:, None, None], kernel.sum(axis=(2, 3)) @ shift


def resize_positions(
    positions: np.ndarray, grid: tuple[int, int], spacing: float | None = None
) -> np.ndarray:
    """Squeezes the whole square into `grid`, or just the middle that it covers at `spacing`."""
    side = round((len(positions) - 1) ** 0.5)
    square = positions[1:].reshape(side, side, -1)
    if spacing:
        rows, columns = (int(np.clip(round(count * spacing), 1, side)) for count in grid)
        square = square[(side - rows) // 2 :, (side - columns) // 2 :][:rows, :columns]
    return _stretched(positions[:1], square, grid)


def _stretched(class_row: np.ndarray, patches: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    resized = jax.image.resize(patches, (*grid, patches.shape[-1]), "bilinear", antialias=False)
    return np.concatenate([class_row, np.reshape(resized, (-1, patches.shape[-1]))])


def prompt_tokens(weights: Weights) -> list[int]:
    pin = weights.pin
    if pin.source == RANDOM:
        return list(range(PROMPT_LENGTH))
    from transformers import CLIPTokenizer

    way_out = "put CLIP's tokenizer.json beside the weights"
    try:
        tokenizer = CLIPTokenizer.from_pretrained(pin.source, revision=pin.revision or "main")
    except (OSError, ValueError) as error:
        raise LreidError(
            f"no tokenizer in {pin.source} ({first_line(error)}); {way_out}"
        ) from error
    tokens: list[int] = tokenizer(PROMPT)["input_ids"]
    # Without its files, transformers builds an empty tokenizer and raises nothing.
    if len(tokens) != PROMPT_LENGTH or tokenizer.unk_token_id in tokens[1:-1]:
        raise LreidError(f"{pin.source} holds no CLIP tokenizer; {way_out}")
    return tokens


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
        "token_embedding.weight": (PROMPT_LENGTH, text_width),
        "positional_embedding": (PROMPT_LENGTH, text_width),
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


CLIP = Network("backbone", ("open_clip_model.safetensors", "model.safetensors"), draw_clip)
