"""Translates a traced JAX function into ONNX nodes, so that no forward pass is written twice.

Whatever does not depend on the input is computed at once. A method of `Graph` stands for the
primitive or the `whole` layer of its name.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend import core
from onnx import helper, numpy_helper

from lreid_jax.backbones import batch_norm
from lreid_jax.backbones.transformer import GELU_SLOPE
from lreid_jax.backbones.whole import name_and_options
from lreid_jax.runtime.errors import LreidError

Value = Any  # The name of a node's output, or else a constant.
Equation = Any

OPERATORS = {
    **{name: name.title() for name in ("add", "sub", "mul", "div", "neg", "max", "min")},
    **{name: name.title() for name in ("exp", "log", "sqrt", "tanh", "erf", "abs", "softmax")},
    "logistic": "Sigmoid",
}
UNCHANGED = ("optimization_barrier", "stop_gradient", "convert_element_type", "copy")
CHANNELS_FIRST, CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def _sizes(shape: Sequence[Any]) -> list[int]:
    """The one axis that holds the batch is left open."""
    return [size if isinstance(size, int) else -1 for size in shape]


def _shape_of(variable: Any) -> tuple[Any, ...]:
    return tuple(variable.aval.shape)


def _no_form(operation: str) -> LreidError:
    return LreidError(f"this backbone uses {operation}, which has no ONNX form here; use stablehlo")


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        output = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, value: Value) -> str:
        array, name = np.asarray(value), f"constant_{len(self.constants)}"
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def translate(self, traced: Any, inputs: Sequence[Value]) -> list[Value]:
        jaxpr, constants = getattr(traced, "jaxpr", traced), getattr(traced, "consts", ())
        values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *inputs), strict=True))

        def read(variable: Any) -> Value:
            return variable.val if isinstance(variable, core.Literal) else values[variable]

        needed, equations = {x for x in jaxpr.outvars if isinstance(x, core.Var)}, []
        for equation in reversed(jaxpr.eqns):
            if not needed.isdisjoint(equation.outvars):
                needed |= {x for x in equation.invars if isinstance(x, core.Var)}
                equations.append(equation)
        for equation in reversed(equations):
            results = self._apply(equation, [*map(read, equation.invars)])
            results = results if isinstance(results, list | tuple) else [results]
            values |= zip(equation.outvars, results, strict=True)
        return [*map(read, jaxpr.outvars)]

    def _apply(self, equation: Equation, inputs: list[Value]) -> Any:
        name, options = equation.primitive.name, equation.params
        if (inner := options.get("jaxpr", options.get("call_jaxpr"))) is not None:
            name, options = name_and_options(options.get("name", ""))
            if not (name in OPERATORS or hasattr(self, f"_on_{name}")):
                return self.translate(inner, inputs)
        if not any(isinstance(x, str) for x in inputs):
            return equation.primitive.bind(*inputs, **equation.params)
        if name in UNCHANGED:
            return inputs
        if name == "max" and not isinstance(inputs[1], str) and not np.any(inputs[1]):
            return self.node("Relu", inputs[0])
        if name in OPERATORS:
            return self.node(OPERATORS[name], *map(_without_leading_ones, inputs))
        if not hasattr(self, f"_on_{name}"):
            raise _no_form(name)
        return getattr(self, f"_on_{name}")(equation, *inputs, **options)

    def _arranged(self, x: Value, shape: Sequence[Any], order: Sequence[int]) -> Value:
        return x if [*order] == [*range(len(shape))] else self.node("Transpose", x, perm=order)

    def _on_reshape(self, equation: Equation, x: Value, **_: Any) -> Value:
        before, after = _shape_of(equation.invars[0]), _shape_of(equation.outvars[0])
        return x if before == after else self.node("Reshape", x, _sizes(after))

    _on_squeeze = _on_reshape

    def _on_broadcast_in_dim(self, equation: Equation, x: Value, **options: Any) -> Value:
        before, after = _shape_of(equation.invars[0]), options["shape"]
        if math.prod(before) == math.prod(after):
            return self._on_reshape(equation, x)
        placed = dict(zip(options["broadcast_dimensions"], before, strict=True))
        x = self.node("Reshape", x, _sizes([placed.get(axis, 1) for axis in range(len(after))]))
        return self.node("Expand", x, np.abs(_sizes(after)))

    def _on_transpose(self, _: Equation, x: Value, permutation: Sequence[int]) -> Value:
        return self.node("Transpose", x, perm=permutation)

    def _on_slice(self, equation: Equation, x: Value, **options: Any) -> Value:
        shape = _shape_of(equation.invars[0])
        bounds = options["start_indices"], options["limit_indices"]
        for axis, (start, stop) in enumerate(zip(*bounds, strict=True)):
            step = options["strides"][axis] if options["strides"] else 1
            if (start, stop, step) != (0, shape[axis], 1):
                x = self.node("Slice", x, [start], [stop], [axis], [step])
        return x

    def _on_dynamic_slice(
        self, equation: Equation, x: Value, *starts: Value, **options: Any
    ) -> Value:
        firsts = [int(start) for start in starts]
        limits = [first + size for first, size in zip(firsts, options["slice_sizes"], strict=True)]
        return self._on_slice(equation, x, start_indices=firsts, limit_indices=limits, strides=None)

    def _on_gather(self, equation: Equation, x: Value, index: Value, **options: Any) -> Value:
        """How JAX indexes an array whose batch size is open."""
        if isinstance(index, str) or np.ndim(index) != 1:
            raise _no_form("an array as an index")
        at = dict(zip(options["dimension_numbers"].start_index_map, index, strict=True))
        starts = (at.get(axis, 0) for axis in range(len(options["slice_sizes"])))
        x = self._on_dynamic_slice(equation, x, *starts, **options)
        kept = options["slice_sizes"] == _shape_of(equation.outvars[0])
        return x if kept else self._on_reshape(equation, x)

    def _on_pad(self, _: Equation, x: Value, fill: Value, padding_config: Any) -> Value:
        before, after, _between = zip(*padding_config, strict=True)
        return self.node("Pad", x, [*before, *after], *([fill] if fill else []))

    def _on_concatenate(self, _: Equation, *inputs: Value, dimension: int) -> Value:
        return self.node("Concat", *inputs, axis=dimension)

    def _on_reduce_sum(self, _: Equation, x: Value, axes: Sequence[int], **rest: Any) -> Value:
        return self.node("ReduceSum", x, axes, keepdims=0)

    def _on_reduce_max(self, _: Equation, x: Value, axes: Sequence[int], **rest: Any) -> Value:
        return self.node("ReduceMax", x, axes=axes, keepdims=0)

    def _on_rsqrt(self, _: Equation, x: Value, **rest: Any) -> Value:
        return self.node("Pow", x, -0.5)

    def _on_integer_pow(self, _: Equation, x: Value, y: int = 2) -> Value:
        return self.node("Mul", x, x) if y == 2 else self.node("Pow", x, float(y))

    _on_square = _on_integer_pow

    def _on_dot_general(
        self, equation: Equation, left: Value, right: Value, **options: Any
    ) -> Value:
        summed, batched = options["dimension_numbers"]
        shapes = [*map(_shape_of, equation.invars)]
        free = [
            [axis for axis in range(len(shape)) if axis not in (*own, *batch)]
            for shape, own, batch in zip(shapes, summed, batched, strict=True)
        ]
        if len(summed[0]) != 1 or len(free[1]) != 1 or (batched[0] and len(free[0]) != 1):
            raise _no_form("a product that is no MatMul")
        left = self._arranged(left, shapes[0], [*batched[0], *free[0], *summed[0]])
        right = self._arranged(right, shapes[1], [*batched[1], *summed[1], *free[1]])
        return self.node("MatMul", left, right)

    def _on_linear(self, _: Equation, x: Value, kernel: Value, dtype: str) -> Value:
        return self.node("MatMul", x, np.asarray(kernel).T)

    def _on_layer_norm(self, _: Equation, *inputs: Value, epsilon: float) -> Value:
        return self.node("LayerNormalization", *inputs, epsilon=epsilon)

    def _on_quick_gelu(self, _: Equation, x: Value) -> Value:
        return self.node("Mul", x, self.node("Sigmoid", self.node("Mul", x, GELU_SLOPE)))

    def _on_gelu(self, _: Equation, x: Value) -> Value:
        gate = self.node("Add", self.node("Erf", self.node("Div", x, 2**0.5)), 1.0)
        return self.node("Mul", self.node("Mul", x, gate), 0.5)

    def _windowed(
        self, operator: str, x: Value, *kernel: Value, size: int, stride: int, pad: int
    ) -> str:
        """OpenCV needs `kernel_shape`, also where the kernel would tell it."""
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        return self.node(
            operator, self.node("Transpose", x, perm=CHANNELS_FIRST), *kernel, **window
        )

    def _on_embed_patches(
        self, equation: Equation, x: Value, kernel: Value, **options: Any
    ) -> Value:
        size, (_, patches, width) = options["patch"], _shape_of(equation.outvars[0])
        kernel = np.reshape(kernel, (width, 3, size, size))
        x = self._windowed("Conv", x, kernel, size=size, stride=options["stride"], pad=0)
        return self.node("Transpose", self.node("Reshape", x, [-1, width, patches]), perm=[0, 2, 1])

    def _on_convolve_and_norm(
        self, _: Equation, x: Value, kernel: Value, *norm: Value, **options: Any
    ) -> Value:
        size, kernel = kernel.shape[1], np.transpose(kernel, CHANNELS_FIRST)
        x = self._windowed("Conv", x, kernel, size=size, stride=options["stride"], pad=size // 2)
        x = self.node("BatchNormalization", x, *norm, epsilon=batch_norm.NORM_EPSILON)
        return self.node("Transpose", x, perm=CHANNELS_LAST)

    def _on_max_pool(self, _: Equation, x: Value, size: int, stride: int) -> Value:
        x = self._windowed("MaxPool", x, size=size, stride=stride, pad=size // 2)
        return self.node("Transpose", x, perm=CHANNELS_LAST)


def _without_leading_ones(x: Value) -> Value:
    """Runtimes fuse a bias into its product only if it is a plain vector."""
    while not isinstance(x, str) and np.ndim(x) and len(x) == 1:
        x = np.asarray(x)[0]
    return x
