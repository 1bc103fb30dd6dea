"""The merged model as an ONNX file of opset 17."""

import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from lreid_jax.inference.encoder import Encoder
from lreid_jax.inference.export.stablehlo import function_of
from lreid_jax.runtime.errors import LreidError

OPSET, IR_VERSION = 17, 8
INPUT, OUTPUT = "pixel_values", "embeddings"


def build(
    encoder: Encoder, description: dict[str, Any]
) -> tuple[bytes, Callable[[np.ndarray], np.ndarray]]:
    try:
        import onnxruntime
        from onnx import TensorProto, helper
    except ImportError as error:
        raise LreidError(
            f"ONNX export needs {error.name}; run: pip install onnx onnxruntime"
        ) from error
    from lreid_jax.inference.export.onnx_graph import Graph

    (embed, pixel_values), graph = function_of(encoder), Graph()
    graph.translate(jax.make_jaxpr(embed)(pixel_values), [INPUT])
    graph.nodes[-1].output[0] = OUTPUT
    source, result = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])
        for name, shape in ((INPUT, (3, *encoder.size)), (OUTPUT, [description["dimensions"]]))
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
    return content, lambda values: runtime.run(None, {INPUT: np.ascontiguousarray(values)})[0]
