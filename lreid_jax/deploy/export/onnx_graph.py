"""The merged model as an ONNX graph of opset 17, written node by node."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import PyTree

from lreid_jax.errors import LreidError
from lreid_jax.methods.base import Encoder
from lreid_jax.models import batch_norm, resnet
from lreid_jax.models.clip import ImageTower
from lreid_jax.models.transformer import GELU_SLOPE, NORM_EPSILON

OPSET, IR_VERSION = 17, 8


class _Graph:
    """Values are named by strings. Any other input becomes a constant."""

    def __init__(self, onnx: Any) -> None:
        self.onnx = onnx
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        output = output or f"{operator}_{len(self.nodes)}"
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self.nodes.append(self.onnx.helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"constant_{len(self.constants)}"
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def dense(self, x: str, layer: PyTree) -> str:
        return self("Add", self("MatMul", x, layer["kernel"].T), layer["bias"])

    def norm(self, x: str, layer: PyTree) -> str:
        return self("LayerNormalization", x, layer["scale"], layer["bias"], epsilon=NORM_EPSILON)

    def block(self, x: str, params: PyTree, heads: int, class_token_only: bool) -> str:
        def split(tokens: str, name: str, order: list[int]) -> str:
            by_head = self("Reshape", self.dense(tokens, params[name]), [0, 0, heads, -1])
            return self("Transpose", by_head, perm=order)

        asking = normed = self.norm(x, params["attention_norm"])
        if class_token_only:
            x, asking = (self("Slice", tokens, [0], [1], [1]) for tokens in (x, normed))
        logits = self(
            "MatMul", split(asking, "query", [0, 2, 1, 3]), split(normed, "key", [0, 2, 3, 1])
        )
        weights = self(
            "Softmax", self("Mul", logits, (len(params["query"]["bias"]) / heads) ** -0.5)
        )
        mixed = self("MatMul", weights, split(normed, "value", [0, 2, 1, 3]))
        mixed = self("Reshape", self("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])
        x = self("Add", x, self.dense(mixed, params["output"]))
        hidden = self.dense(self.norm(x, params["mlp_norm"]), params["expand"])
        hidden = self("Mul", hidden, self("Sigmoid", self("Mul", hidden, GELU_SLOPE)))
        return self("Add", x, self.dense(hidden, params["contract"]))

    def clip(self, tower: ImageTower, params: PyTree) -> str:
        kernel = params["patches"]["kernel"].reshape(tower.width, 3, tower.patch, tower.patch)
        x = self("Conv", "pixel_values", kernel, strides=[tower.stride] * 2)
        x = self("Transpose", self("Reshape", x, [0, tower.width, -1]), perm=[0, 2, 1])
        # A row of zeros in front, which the positions then turn into the class token.
        positions = np.array(params["positions"])
        positions[0] += params["class_token"]
        x = self.norm(
            self("Add", self("Pad", x, [0, 1, 0, 0, 0, 0]), positions), params["first_norm"]
        )
        for index in range(tower.blocks):
            x = self.block(x, params[f"block_{index}"], tower.heads, index == tower.blocks - 1)
        return self.norm(self("Flatten", x), params["last_norm"])

    def resnet(self, network: resnet.ResNet, params: PyTree) -> str:
        def window(size: int, stride: int) -> dict[str, Any]:
            return {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}

        def layer(unit: resnet.Unit, x: str) -> str:
            own = params[unit.name]
            x = self(
                "Conv", x, own["kernel"].transpose(0, 3, 1, 2), **window(unit.size, unit.stride)
            )
            norm = (own[part] for part in ("scale", "bias", "mean", "variance"))
            return self("BatchNormalization", x, *norm, epsilon=batch_norm.NORM_EPSILON)

        x = self("Relu", layer(network.stem, "pixel_values"))
        x = self("MaxPool", x, **window(resnet.POOL_SIZE, resnet.POOL_STRIDE))
        for (narrow, spatial, widen), shortcut in network.bottlenecks():
            y = layer(widen, self("Relu", layer(spatial, self("Relu", layer(narrow, x)))))
            x = self("Relu", self("Add", y, layer(shortcut, x) if shortcut else x))
        return self("Flatten", self("GlobalAveragePool", x))

    def encoder(self, encoder: Encoder) -> None:
        tower, params = encoder.tower, encoder.params["tower"]
        final = (
            self.clip(tower, params)
            if isinstance(tower, ImageTower)
            else self.resnet(tower, params)
        )
        x = self(
            "MatMul", self("Sub", final, encoder.params["centre"]), encoder.params["projection"].T
        )
        self("Div", x, self("ReduceL2", x, axes=[1]), output="embeddings")


def build(
    encoder: Encoder, description: dict[str, Any]
) -> tuple[bytes, Callable[[np.ndarray], np.ndarray]]:
    try:
        import onnx
        import onnxruntime
    except ImportError as error:
        raise LreidError(
            f"ONNX export needs {error.name}; run: pip install onnx onnxruntime"
        ) from error

    graph, helper, size = _Graph(onnx), onnx.helper, description["preprocessing"]
    graph.encoder(encoder)
    shapes = {
        "pixel_values": ["batch", 3, size["height"], size["width"]],
        "embeddings": ["batch", description["dimensions"]],
    }
    source, result = (
        helper.make_tensor_value_info(k, onnx.TensorProto.FLOAT, v) for k, v in shapes.items()
    )
    model = helper.make_model(
        helper.make_graph(graph.nodes, "lreid", [source], [result], graph.constants),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="lreid_jax",
    )
    helper.set_model_props(model, {"lreid": json.dumps(description)})
    content: bytes = model.SerializeToString()
    runtime = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda values: runtime.run(
        None, {"pixel_values": np.ascontiguousarray(values)}
    )[0]
