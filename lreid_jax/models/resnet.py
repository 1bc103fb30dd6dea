"""ResNet-50 in torchvision's form, with the last stride of 1 that re-identification uses."""

import functools
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from lreid_jax.models.batch_norm import NORM_EPSILON, standardise
from lreid_jax.models.pixels import IMAGENET, Preprocessing
from lreid_jax.models.precision import accuracy, linear

EXPANSION = 4
STAGE_STRIDES = (1, 2, 2, 1)
POOL_SIZE, POOL_STRIDE = 3, 2


class Unit(NamedTuple):
    """A convolution and its batch norm."""

    name: str
    inputs: int
    outputs: int
    size: int = 1
    stride: int = 1


class Bottleneck(NamedTuple):
    main: tuple[Unit, Unit, Unit]
    shortcut: Unit | None


def _windows(x: Array, size: int, stride: int) -> list[Array]:
    """For each place in a centred window, the zero-padded pixels that fall on it."""
    (_, height, width, _), half = x.shape, size // 2
    padded = jnp.pad(x, ((0, 0), (half, half), (half, half), (0, 0)))
    return [
        jax.lax.slice(
            padded,
            (0, row, column, 0),
            (x.shape[0], row + height, column + width, x.shape[3]),
            (1, stride, stride, 1),
        )
        for row in range(size)
        for column in range(size)
    ]


def convolve(
    x: Float[Array, "batch height width inputs"],
    kernel: Float[Array, "outputs size size inputs"],
    stride: int,
    dtype: str,
) -> Float[Array, "batch rows columns outputs"]:
    size, on_cpu = kernel.shape[1], jax.default_backend() == "cpu"
    if size == 1 or (size == 3 and on_cpu):
        # XLA's CPU convolutions run at a fraction of the speed of its products.
        patches = jnp.concatenate(_windows(x, size, stride), axis=-1)
        return linear(patches, kernel.reshape(len(kernel), -1), dtype)
    dtype = "float32" if on_cpu else dtype
    return jax.lax.conv_general_dilated(
        x.astype(dtype),
        kernel.astype(dtype),
        (stride, stride),
        [(size // 2, size // 2)] * 2,
        dimension_numbers=("NHWC", "OHWI", "NHWC"),
        precision=accuracy(dtype),
    ).astype(jnp.float32)


class ConvNorm(nn.Module):
    unit: Unit
    dtype: str

    @nn.compact
    def __call__(self, x: Array, real: Array | None) -> Array:
        _, inputs, outputs, size, stride = self.unit
        init = nn.initializers.he_normal(in_axis=(1, 2, 3), out_axis=0)
        x = convolve(
            x, self.param("kernel", init, (outputs, size, size, inputs)), stride, self.dtype
        )
        if real is None:
            mean = self.param("mean", nn.initializers.zeros, (outputs,))
            variance = self.param("variance", nn.initializers.ones, (outputs,))
            x = (x - mean) * jax.lax.rsqrt(variance + NORM_EPSILON)
        else:
            x, moments = standardise(x, real)
            for name, value in moments.items():
                self.put_variable("moments", name, value)
        scale = self.param("scale", nn.initializers.ones, (outputs,))
        return x * scale + self.param("bias", nn.initializers.zeros, (outputs,))


class ResNet(nn.Module):
    stem_width: int
    depths: tuple[int, ...]
    dtype: str

    preprocessing: ClassVar[Preprocessing] = IMAGENET

    @property
    def stem(self) -> Unit:
        return Unit("stem", 3, self.stem_width, 7, 2)

    @property
    def width(self) -> int:
        """Of the pooled features."""
        return self.stem_width * 2 ** (len(self.depths) - 1) * EXPANSION

    @nn.nowrap
    def bottlenecks(self) -> Iterator[Bottleneck]:
        inputs = self.stem_width
        for stage, (depth, first_stride) in enumerate(zip(self.depths, STAGE_STRIDES, strict=True)):
            inner = self.stem_width * 2**stage
            for index in range(depth):
                name, outputs = f"{stage}_{index}_", inner * EXPANSION
                stride = 1 if index else first_stride
                main = (
                    Unit(name + "0", inputs, inner),
                    Unit(name + "1", inner, inner, 3, stride),
                    Unit(name + "2", inner, outputs),
                )
                shortcut = Unit(name + "shortcut", inputs, outputs, 1, stride)
                yield Bottleneck(main, None if index else shortcut)
                inputs = outputs

    @nn.nowrap
    def units(self) -> list[Unit]:
        inner = [unit for main, shortcut in self.bottlenecks() for unit in (*main, shortcut)]
        return [self.stem, *filter(None, inner)]

    @nn.compact
    def __call__(
        self, images: Float[Array, "batch height width 3"], real: Array | None = None
    ) -> Float[Array, "batch features"]:
        def layer(unit: Unit, x: Array) -> Array:
            return ConvNorm(unit, self.dtype, name=unit.name)(x, real)

        # After the ReLU, padding with zeros changes no maximum.
        x = jax.nn.relu(layer(self.stem, images))
        x = functools.reduce(jnp.maximum, _windows(x, POOL_SIZE, POOL_STRIDE))
        for (narrow, spatial, widen), shortcut in self.bottlenecks():
            y = layer(widen, jax.nn.relu(layer(spatial, jax.nn.relu(layer(narrow, x)))))
            x = jax.nn.relu(y + (layer(shortcut, x) if shortcut else x))
        return x.mean(axis=(1, 2))

    def final(self, params: PyTree, images: Array) -> Float[Array, "batch features"]:
        """With the running means and variances, which lie among the `params`."""
        return jnp.asarray(self.apply({"params": params}, images))

    def in_training(self, params: PyTree, images: Array, real: Array) -> tuple[Array, PyTree]:
        """With the batch's own means and variances, which it also returns."""
        features, changed = self.apply({"params": params}, images, real, mutable="moments")
        return features, changed["moments"]
