"""ResNet checkpoints in the torchvision and the transformers layout, as parameters of ours."""

import itertools
import re
from collections.abc import Callable

import numpy as np
from jaxtyping import PyTree

from lreid_jax.backbones.resnet import STAGE_STRIDES, ResNet
from lreid_jax.backbones.weights import Network, Weights, require_all_used
from lreid_jax.runtime.errors import LreidError

NORM_PARTS = {"scale": "weight", "bias": "bias", "mean": "running_mean", "variance": "running_var"}

# From the name of one of our units to the file's names for its convolution and its norm.
Layout = Callable[[str], tuple[str, str]]


def _torchvision(unit: str) -> tuple[str, str]:
    if unit == "stem":
        return "conv1", "bn1"
    stage, index, part = unit.split("_")
    block = f"layer{int(stage) + 1}.{index}"
    if part == "shortcut":
        return f"{block}.downsample.0", f"{block}.downsample.1"
    return f"{block}.conv{int(part) + 1}", f"{block}.bn{int(part) + 1}"


def _transformers(unit: str) -> tuple[str, str]:
    layer = "resnet.embedder.embedder"
    if unit != "stem":
        stage, index, part = unit.split("_")
        inner = part if part == "shortcut" else f"layer.{part}"
        layer = f"resnet.encoder.stages.{stage}.layers.{index}.{inner}"
    return f"{layer}.convolution", f"{layer}.normalization"


def holds_resnet(weights: Weights) -> bool:
    stems = {f"{layout('stem')[0]}.weight" for layout in (_torchvision, _transformers)}
    return not stems.isdisjoint(weights.tensors)


def read_resnet(weights: Weights, dtype: str) -> tuple[ResNet, PyTree]:
    """The network that the file describes, and its parameters with the running moments."""
    names, used = set(weights.tensors), set()
    layout: Layout = _torchvision if "conv1.weight" in names else _transformers

    def read(name: str, *shape: int) -> np.ndarray:
        tensor = weights.tensors.get(name)
        used.add(name)
        if tensor is None or (shape and tensor.shape != shape):
            raise LreidError(
                f"{weights.pin.source} has no fitting tensor {name}; a ResNet must be one "
                "with bottlenecks, such as ResNet-50, in the layout of timm or of transformers"
            )
        return tensor

    stem_width = len(read(f"{layout('stem')[0]}.weight"))
    network = ResNet(stem_width, _depths(lambda unit: f"{layout(unit)[0]}.weight" in names), dtype)
    params = {}
    for name, inputs, outputs, size, _ in network.units():
        convolution, norm = layout(name)
        kernel = read(f"{convolution}.weight", outputs, inputs, size, size).transpose(0, 2, 3, 1)
        params[name] = {ours: read(f"{norm}.{theirs}") for ours, theirs in NORM_PARTS.items()}
        params[name]["kernel"] = kernel
    require_all_used(weights, used, re.compile(r"(?!fc\.|classifier\.|.*num_batches_tracked)"))
    return network, params


def architecture(params: PyTree, dtype: str) -> ResNet:
    """The network that these parameters of ours belong to."""
    return ResNet(len(params["stem"]["kernel"]), _depths(params.__contains__), dtype)


def _depths(has_unit: Callable[[str], bool]) -> tuple[int, ...]:
    return tuple(
        next(n for n in itertools.count(1) if not has_unit(f"{stage}_{n}_0"))
        for stage in range(len(STAGE_STRIDES))
    )


def draw_resnet(
    stem_width: int = 8, depths: tuple[int, ...] = (1, 1, 1, 1)
) -> dict[str, np.ndarray]:
    """A random ResNet in torchvision's layout, by default a small one."""
    rng = np.random.default_rng(0)
    tensors = {}
    for name, inputs, outputs, size, _ in ResNet(stem_width, depths, "float32").units():
        convolution, norm = _torchvision(name)
        deviation = (2 / inputs) ** 0.5 / size
        tensors[f"{convolution}.weight"] = rng.normal(0, deviation, (outputs, inputs, size, size))
        # Biases of 1 keep most ReLUs open, without which it learns nothing in a few steps.
        for part, value in zip(NORM_PARTS.values(), (1, 1, 0, 1), strict=True):
            tensors[f"{norm}.{part}"] = np.full(outputs, value)
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


RESNET = Network("resnet", ("model.safetensors",), draw_resnet)
