"""ResNet-50 in torchvision's form, with the last stride of 1 that re-identification uses."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from lreid_jax.backbones.batch_norm import NORM_EPSILON, batch_norm
from lreid_jax.backbones.pixels import IMAGENET, Preprocessing
from lreid_jax.backbones.protocol import Features
from lreid_jax.backbones.whole import whole
from lreid_jax.runtime.precision import accuracy, linear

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


def _shifts(x: Array, size: int, stride: int, axis: int) -> list[Array]:
    """For each place in a centred window along `axis`, the zero-padded pixels that fall on it."""
    outputs, half = -(-x.shape[axis] // stride), size // 2
    groups, padding = outputs + (size - 1) // stride, [(0, 0)] * x.ndim
    padding[axis] = half, groups * stride - half - x.shape[axis]
    # The stride becomes an axis, since the gradient of a strided slice is slow.
    grouped = jnp.pad(x, padding).reshape(*x.shape[:axis], groups, stride, *x.shape[axis + 1 :])
    leading = (slice(None),) * axis
    places = (divmod(place, stride) for place in range(size))
    return [grouped[*leading, start : start + outputs, phase] for start, phase in places]


@whole
def max_pool(x: Array, *, size: int, stride: int) -> Array:
    """After a ReLU, padding with zeros changes no maximum."""
    for axis in (1, 2):
        x = functools.reduce(jnp.maximum, _shifts(x, size, stride, axis))
        x = jax.lax.optimization_barrier(x)
    return x


def _patches(x: Array, size: int, stride: int) -> Array:
    rows = _shifts(x, size, stride, 1)
    return jnp.concatenate([y for row in rows for y in _shifts(row, size, stride, 2)], axis=-1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _rounded_patches(x: Array, size: int, stride: int) -> Array:
    """Rounded to bfloat16 before they are copied, and as bits, or XLA would widen them again."""
    bits = _patches(x.astype(jnp.bfloat16).view(jnp.uint16), size, stride)
    return bits.view(jnp.bfloat16).astype(x.dtype)


@_rounded_patches.defjvp
def _rounded_patches_jvp(
    size: int, stride: int, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    return _rounded_patches(*primals, size, stride), _patches(*tangents, size, stride)


def convolve(
    x: Float[Array, "batch height width inputs"],
    kernel: Float[Array, "outputs size size inputs"],
    stride: int,
    dtype: str,
) -> Float[Array, "batch rows columns outputs"]:
    size, on_cpu = kernel.shape[1], jax.default_backend() == "cpu"
    if size == 1 or (size == 3 and on_cpu):
        # XLA's CPU convolutions run at a fraction of the speed of its products.
        cut = _rounded_patches if size > 1 and dtype == "bfloat16" else _patches
        return linear(cut(x, size, stride), kernel.reshape(len(kernel), -1), dtype)
    dtype = "float32" if on_cpu else dtype
    return jax.lax.conv_general_dilated(
        x.astype(dtype),
        kernel.astype(dtype),
        (stride, stride),
        [(size // 2, size // 2)] * 2,
        dimension_numbers=("NHWC", "OHWI", "NHWC"),
        precision=accuracy(dtype),
    ).astype(jnp.float32)


@jax.custom_jvp
def _stored_relu(x: Array) -> Array:
    """Without the barrier, XLA recomputes the sum of all earlier blocks wherever it is needed."""
    return jnp.asarray(jax.lax.optimization_barrier(jnp.maximum(x, 0)))


@_stored_relu.defjvp
def _stored_relu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    y = _stored_relu(*primals)
    return y, jnp.where(y > 0, tangents[0], 0)


@whole
def convolve_and_norm(x: Array, kernel: Array, *norm: Array, stride: int, dtype: str) -> Array:
    scale, bias, mean, variance = norm
    x = convolve(x, kernel, stride, dtype)
    return (x - mean) * jax.lax.rsqrt(variance + NORM_EPSILON) * scale + bias


class ConvNorm(nn.Module):
    unit: Unit
    dtype: str

    @nn.compact
    def __call__(self, x: Array, real: Array | None) -> Array:
        _, inputs, outputs, size, stride = self.unit
        init = nn.initializers.he_normal(in_axis=(1, 2, 3), out_axis=0)
        kernel = self.param("kernel", init, (outputs, size, size, inputs))
        scale = self.param("scale", nn.initializers.ones, (outputs,))
        bias = self.param("bias", nn.initializers.zeros, (outputs,))
        if real is None:
            mean = self.param("mean", nn.initializers.zeros, (outputs,))
            variance = self.param("variance", nn.initializers.ones, (outputs,))
            norm = scale, bias, mean, variance
            return convolve_and_norm(x, kernel, *norm, stride=stride, dtype=self.dtype)
        x = convolve(x, kernel, stride, self.dtype)
        x, moments = batch_norm(x, real, scale, bias, self.dtype == "float32")
        for name, value in moments.items():
            self.put_variable("moments", name, value)
        return x


class ResNet(nn.Module):
    stem_width: int
    depths: tuple[int, ...]
    dtype: str

    preprocessing: Preprocessing = IMAGENET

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

        x = max_pool(_stored_relu(layer(self.stem, images)), size=POOL_SIZE, stride=POOL_STRIDE)
        for (narrow, spatial, widen), shortcut in self.bottlenecks():
            y = layer(widen, jax.nn.relu(layer(spatial, jax.nn.relu(layer(narrow, x)))))
            x = _stored_relu(y + (layer(shortcut, x) if shortcut else x))
        return x.mean(axis=(1, 2))

    def features(
        self, params: PyTree, images: Array, adapters: object = None, mixture: object = None
    ) -> Features:
        """With the running means and variances, which lie among the `params`."""
        return Features(jnp.asarray(self.apply({"params": params}, images)))

    def in_training(self, params: PyTree, images: Array, real: Array) -> tuple[Array, PyTree]:
        """With the batch's own means and variances, which it also returns."""
        features, changed = self.apply({"params": params}, images, real, mutable="moments")
        return features, changed["moments"]
