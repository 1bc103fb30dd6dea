import json
import re

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import lreid_jax
from lreid_jax.backbones.positions import bicubic_matrix
from lreid_jax.inference import export
from lreid_jax.inference.export.transformers_folder import square_positions
from lreid_jax.runtime.errors import LreidError

ON_CLIP = ["steady", "adalreid", "clipreid"]


def as_recorded(paths, recipe):
    size, resize = (
        (recipe["width"], recipe["height"]),
        re.match(r"Pillow (\w+)", recipe["resize"])[1],
    )
    pixels = np.stack(
        [
            Image.open(path)
            .convert(recipe["channels"])
            .resize(size, Image.Resampling[resize.upper()])
            for path in paths
        ]
    )
    return np.float32((pixels / 255 - recipe["mean"]) / recipe["std"]).transpose(0, 3, 1, 2)


def load(format, path):
    if format == "stablehlo":
        return jax.export.deserialize(bytearray(path.read_bytes())).call
    runtime = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda values: runtime.run(["embeddings"], {"pixel_values": values})[0]


@pytest.mark.parametrize("method", [*ON_CLIP, "aka"])
@pytest.mark.parametrize("format", ["onnx", "stablehlo"])
def test_c25_an_export_matches_the_library_at_any_batch_size(
    finished, drawn, tmp_path, method, format
):
    model = finished(method) / "model"
    expected = lreid_jax.embed(model, drawn / "mall/query", site="drawn_mall")

    lreid_jax.export(model, "drawn_mall", format, tmp_path / "mall")

    record, run = json.loads((tmp_path / "mall.json").read_text()), load(format, tmp_path / "mall")
    assert (record["space"], record["adapter_weights"]) == expected.space[:2]
    if format == "onnx":  # C49: OpenCV needs it.
        convolutions = [x for x in onnx.load(tmp_path / "mall").graph.node if x.op_type == "Conv"]
        assert {"kernel_shape" in [a.name for a in x.attribute] for x in convolutions} == {True}
    for count in (1, 2, 14):
        actual = run(as_recorded(expected.names[:count], record["preprocessing"]))
        np.testing.assert_allclose(actual, expected.embeddings[:count], atol=1e-4)


def test_c25_an_export_that_disagrees_is_not_written(model, tmp_path, monkeypatch):
    monkeypatch.setitem(
        export.SINGLE_FILES,
        "onnx",
        lambda *_: (b"wrong", lambda values: np.zeros((len(values), 128))),
    )
    with pytest.raises(LreidError, match="differs from the library"):
        lreid_jax.export(model, "drawn_mall", "onnx", tmp_path / "mall.onnx")
    assert list(tmp_path.iterdir()) == [model]


def test_a_resnet_is_not_exported_for_transformers(finished, tmp_path):
    with pytest.raises(LreidError, match="export it as onnx or stablehlo"):
        lreid_jax.export(finished("aka") / "model", "drawn_mall", "transformers", tmp_path / "mall")


def test_square_positions_resize_back_to_ours(rng):
    np.testing.assert_allclose(bicubic_matrix(8, 16)[1, 1:5], np.array([-3, 19, 19, -3]) / 32)
    positions = rng.normal(size=(1 + 16 * 8, 3))
    square = square_positions(positions, (16, 8))[1:].reshape(16, 16, 3)
    np.testing.assert_allclose(
        bicubic_matrix(8, 16) @ square, positions[1:].reshape(16, 8, 3), atol=1e-5
    )


@pytest.mark.reference
@pytest.mark.parametrize("method", ON_CLIP)
def test_transformers_loads_the_export(finished, drawn, tmp_path, method):
    from transformers import CLIPImageProcessorPil, CLIPVisionModelWithProjection

    model = finished(method) / "model"
    expected = lreid_jax.embed(model, drawn / "mall/query", site="drawn_mall")

    lreid_jax.export(model, "drawn_mall", "transformers", tmp_path / "mall")

    inputs = CLIPImageProcessorPil.from_pretrained(tmp_path / "mall")(
        list(map(Image.open, expected.names)), return_tensors="pt"
    )
    network = CLIPVisionModelWithProjection.from_pretrained(tmp_path / "mall")
    actual = network(**inputs, interpolate_pos_encoding=True).image_embeds.detach().numpy()
    np.testing.assert_allclose(
        actual / np.linalg.norm(actual, axis=1, keepdims=True), expected.embeddings, atol=1e-4
    )
