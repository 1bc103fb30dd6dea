"""Matrix products with bfloat16 inputs and float32 results, forward and backward."""

import functools
from pathlib import Path
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

Layout = Literal["oi", "io"]  # A kernel's axes: outputs then inputs, or the reverse.
Pair = tuple[Array, Array]


@functools.cache
def product_dtype(precision: str) -> str:
    """Resolves "auto": bfloat16 wherever the hardware multiplies it natively."""
    if precision != "auto":
        return precision
    cpu = Path("/proc/cpuinfo")
    native = jax.default_backend() != "cpu" or (cpu.exists() and "_bf16" in cpu.read_text())
    return "bfloat16" if native else "float32"


def accuracy(dtype: str) -> str | None:
    """The `precision` argument that keeps accelerators from rounding float32 products."""
    return "highest" if dtype == "float32" else None


def _contract(spec: str, left: Array, right: Array, dtype: str) -> Array:
    return jnp.einsum(
        spec,
        left.astype(dtype),
        right.astype(dtype),
        preferred_element_type=jnp.float32,
        precision=accuracy(dtype),
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _linear(x: Array, kernel: Array, dtype: str, layout: Layout) -> Array:
    return _contract(f"ni,{layout}->no", x, kernel, dtype)


def _forward(x: Array, kernel: Array, dtype: str, layout: Layout) -> tuple[Array, Pair]:
    return _linear(x, kernel, dtype, layout), (x.astype(dtype), kernel)


def _backward(dtype: str, layout: Layout, saved: Pair, cotangent: Array) -> Pair:
    # Autodiff alone would multiply the float32 cotangent in float32, at half the speed.
    x, kernel = saved
    return (
        _contract(f"no,{layout}->ni", cotangent, kernel, dtype),
        _contract(f"no,ni->{layout}", cotangent, x, dtype).astype(kernel.dtype),
    )


_linear.defvjp(_forward, _backward)


def linear(
    x: Float[Array, "*rows d_in"],
    kernel: Float[Array | np.ndarray, "_ _"],
    dtype: str,
    layout: Layout = "oi",
) -> Float[Array, "*rows d_out"]:
    """`x @ kernel.T`. Kernels keep the published files' layout, so loading transposes nothing.

    The layout "io" gives `x @ kernel`: on CPU, XLA multiplies a transposed kernel in float32.
    """
    return _linear(x.reshape(-1, x.shape[-1]), kernel, dtype, layout).reshape(*x.shape[:-1], -1)


def cast_kernels(params: PyTree, dtype: str) -> PyTree:
    """Rounds frozen kernels once, rather than in every product."""
    return jax.tree.map_with_path(
        lambda path, leaf: leaf.astype(dtype) if path[-1].key == "kernel" else leaf, params
    )
