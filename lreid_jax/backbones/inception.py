"""Frozen Inception-V3 up to `Mixed_6e`, whose 768 pooled features feed AdalReID's selector."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree, UInt8

from lreid_jax.backbones.weights import Network, Weights
from lreid_jax.runtime.errors import LreidError

NORM_EPSILON = 1e-3
MAX_POOL, MEAN_POOL = "max", "mean"


class Conv(NamedTuple):
    name: str
    channels: int
    kernel: tuple[int, int] = (1, 1)
    stride: int = 1
    padding: str = "SAME"


# A block concatenates its branches; a branch is a chain of layers.
Branch = list[Conv | str]


def _chain(name: str, *layers: tuple[int, tuple[int, int]]) -> Branch:
    return [Conv(f"{name}_{index}", *layer) for index, layer in enumerate(layers, start=1)]


def _block_a(name: str, pooled: int) -> list[Branch]:
    return [
        [Conv(f"{name}.branch1x1", 64)],
        _chain(f"{name}.branch5x5", (48, (1, 1)), (64, (5, 5))),
        _chain(f"{name}.branch3x3dbl", (64, (1, 1)), (96, (3, 3)), (96, (3, 3))),
        [MEAN_POOL, Conv(f"{name}.branch_pool", pooled)],
    ]


def _block_c(name: str, inner: int) -> list[Branch]:
    first, wide, tall, last = (inner, (1, 1)), (inner, (1, 7)), (inner, (7, 1)), 192
    return [
        [Conv(f"{name}.branch1x1", last)],
        _chain(f"{name}.branch7x7", first, wide, (last, (7, 1))),
        _chain(f"{name}.branch7x7dbl", first, tall, wide, tall, (last, (1, 7))),
        [MEAN_POOL, Conv(f"{name}.branch_pool", last)],
    ]


_STEM: Branch = [
    Conv("Conv2d_1a_3x3", 32, (3, 3), 2, "VALID"),
    Conv("Conv2d_2a_3x3", 32, (3, 3), 1, "VALID"),
    Conv("Conv2d_2b_3x3", 64, (3, 3)),
    MAX_POOL,
    Conv("Conv2d_3b_1x1", 80),
    Conv("Conv2d_4a_3x3", 192, (3, 3), 1, "VALID"),
    MAX_POOL,
]
_REDUCTION: list[Branch] = [
    [Conv("Mixed_6a.branch3x3", 384, (3, 3), 2, "VALID")],
    [
        *_chain("Mixed_6a.branch3x3dbl", (64, (1, 1)), (96, (3, 3))),
        Conv("Mixed_6a.branch3x3dbl_3", 96, (3, 3), 2, "VALID"),
    ],
    [MAX_POOL],
]
BLOCKS = [
    [_STEM],
    *map(_block_a, ("Mixed_5b", "Mixed_5c", "Mixed_5d"), (32, 64, 64)),
    _REDUCTION,
    *map(_block_c, ("Mixed_6b", "Mixed_6c", "Mixed_6d", "Mixed_6e"), (128, 160, 160, 192)),
]


def _convs() -> Iterator[tuple[Conv, int]]:
    """Each convolution with its number of input channels."""
    block_inputs = 3
    for block in BLOCKS:
        outputs = 0
        for branch in block:
            channels = block_inputs
            for layer in branch:
                if isinstance(layer, Conv):
                    yield layer, channels
                    channels = layer.channels
            outputs += channels
        block_inputs = outputs


def inception_features(
    params: PyTree, pixels: UInt8[Array, "batch height width 3"]
) -> Float[Array, "batch features"]:
    def apply(x: Array, layer: Conv | str) -> Array:
        if isinstance(layer, Conv):
            kernel, bias = params[layer.name]
            axes, strides = ("NHWC", "HWIO", "NHWC"), (layer.stride,) * 2
            x = jax.lax.conv_general_dilated(
                x, kernel, strides, layer.padding, dimension_numbers=axes, precision="highest"
            )
            return jax.nn.relu(x + bias)
        if layer == MAX_POOL:
            return nn.max_pool(x, (3, 3), strides=(2, 2))
        return nn.avg_pool(x, (3, 3), padding="SAME")

    x = pixels.astype(jnp.float32) / 127.5 - 1
    for block in BLOCKS:
        x = jnp.concatenate([functools.reduce(apply, branch, x) for branch in block], axis=-1)
    return x.mean(axis=(1, 2))


def inception_params(weights: Weights) -> PyTree:
    """Reads torchvision's layout, folding each batch norm into its convolution."""
    params = {}
    for conv, _ in _convs():
        try:
            kernel, scale, bias, mean, variance = (
                weights.tensors[f"{conv.name}.{part}"]
                for part in (
                    "conv.weight",
                    "bn.weight",
                    "bn.bias",
                    "bn.running_mean",
                    "bn.running_var",
                )
            )
        except KeyError as error:
            raise LreidError(
                f"{weights.pin.source} has no tensor {error}; inception must name Inception-V3 "
                "weights in the layout of torchvision and timm"
            ) from None
        scale = scale / np.sqrt(variance + NORM_EPSILON)
        params[conv.name] = kernel.transpose(2, 3, 1, 0) * scale, bias - mean * scale
    return params


def draw_inception(narrower: int = 8) -> dict[str, np.ndarray]:
    """A narrow random Inception-V3."""
    rng = np.random.default_rng(0)
    tensors = {}
    for conv, inputs in _convs():
        shape = (conv.channels // narrower, 3 if inputs == 3 else inputs // narrower, *conv.kernel)
        tensors[f"{conv.name}.conv.weight"] = rng.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape)
        for part, value in {"weight": 1, "bias": 0.05, "running_mean": 0, "running_var": 1}.items():
            tensors[f"{conv.name}.bn.{part}"] = np.full(shape[0], value)
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


INCEPTION = Network("inception", ("model.safetensors",), draw_inception)
