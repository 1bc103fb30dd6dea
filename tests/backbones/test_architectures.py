"""A checkpoint runs as its own config says, or is refused."""

import json

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
from helpers import relative_error
from PIL import Image
from scipy.special import ndtr, softmax

import lreid_jax
from lreid_jax.backbones.positions import bicubic_matrix
from lreid_jax.backbones.protocol import InputForm
from lreid_jax.backbones.resnet_weights import RESNET, draw_resnet, read_resnet
from lreid_jax.backbones.transformer import BlockShape
from lreid_jax.backbones.vit_weights import TRANSFORMER, draw_clip, read_transformer
from lreid_jax.backbones.weights import load_weights
from lreid_jax.runtime.errors import LreidError

FORM = InputForm((32, 16), 8, "float32")
DINOV2 = {"model_type": "dinov2", "hidden_size": 48, "num_attention_heads": 3}


def saved(folder, tensors, config):
    folder.mkdir(exist_ok=True)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    name = "open_clip_config.json" if "model_cfg" in config else "config.json"
    (folder / name).write_text(json.dumps(config))
    return str(folder)


def draw_dinov2(width=48):
    layers = {"layernorm": (width,), "embeddings.patch_embeddings.projection": (width, 3, 7, 7)}
    shapes = {"embeddings.cls_token": (1, 1, width), "embeddings.mask_token": (1, width)}
    shapes["embeddings.position_embeddings"] = 1, 1 + 5 * 5, width
    for at in ("encoder.layer.0.", "encoder.layer.1."):
        attention = "attention.query", "attention.key", "attention.value", "output.dense"
        layers |= {f"{at}attention.{name}": (width, width) for name in attention}
        layers |= {f"{at}mlp.fc1": (100, width), f"{at}mlp.fc2": (width, 100)}
        layers |= {f"{at}norm{n}": (width,) for n in "12"}
        shapes |= {f"{at}layer_scale{n}.lambda1": (width,) for n in "12"}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(0)
    is_scale = {name: len(x) == 1 and not name.endswith("bias") for name, x in shapes.items()}
    return {k: np.float32(rng.normal(is_scale[k], 0.2, x)) for k, x in shapes.items()}


def plain_dinov2(t, image):
    def linear(x, name):
        return x @ t[f"{name}.weight"].reshape(len(t[f"{name}.bias"]), -1).T + t[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * t[f"{name}.weight"] + t[f"{name}.bias"]

    cut = [
        image[y : y + 7, x : x + 7].transpose(2, 0, 1).ravel()
        for y in (0, 7, 14, 21)
        for x in (0, 7)
    ]
    positions = t["embeddings.position_embeddings"][0]
    x = linear(np.stack(cut), "embeddings.patch_embeddings.projection")
    x += np.kron(bicubic_matrix(4, 5), bicubic_matrix(2, 5)) @ positions[1:]
    x = np.vstack([t["embeddings.cls_token"][0] + positions[:1], x])
    for at in ("encoder.layer.0.", "encoder.layer.1."):
        q, k, v = (
            np.split(linear(norm(x, f"{at}norm1"), f"{at}attention.attention.{name}"), 3, axis=1)
            for name in ("query", "key", "value")
        )
        mixed = np.hstack([softmax(q[h] @ k[h].T / 4, axis=1) @ v[h] for h in range(3)])
        x = x + linear(mixed, f"{at}attention.output.dense") * t[f"{at}layer_scale1.lambda1"]
        hidden = linear(norm(x, f"{at}norm2"), f"{at}mlp.fc1")
        x = x + linear(hidden * ndtr(hidden), f"{at}mlp.fc2") * t[f"{at}layer_scale2.lambda1"]
    return norm(x[0], "layernorm")


def test_dinov2_equals_a_plain_one_and_its_patches_leave_no_gaps(tmp_path, rng):
    tensors, image = draw_dinov2(), rng.normal(size=(32, 16, 3))
    backbone, params = read_transformer(
        load_weights(TRANSFORMER, saved(tmp_path, tensors, DINOV2)), FORM
    )

    pooled, tokens, projected = backbone.features(params, image[None])

    assert relative_error(pooled[0], plain_dinov2(tensors, image)) < 1e-5 and projected is None
    assert (
        relative_error(backbone.mean_patch(params, image[None], 0), tokens[0][:, 1:].mean(1)) < 1e-5
    )


@pytest.mark.parametrize(
    ("config", "shape"),
    [
        ({"model_cfg": {"quick_gelu": True}}, BlockShape(5, 1280)),
        ({"model_cfg": {"vision_cfg": {"head_width": 80}}}, BlockShape(4, 1280, "gelu")),
        (
            {
                "model_type": "clip",
                "vision_config": dict(hidden_size=320, num_attention_heads=4, layer_norm_eps=1e-6),
            },
            BlockShape(4, 1280, "quick_gelu", 1e-6),
        ),
        (
            dict(
                model_type="clip_vision_model",
                hidden_size=320,
                num_attention_heads=5,
                hidden_act="gelu",
            ),
            BlockShape(5, 1280, "gelu"),
        ),
    ],
)
def test_c39_a_clip_is_built_from_its_config_and_a_pin_keeps_that(tmp_path, config, shape):
    weights = load_weights(TRANSFORMER, saved(tmp_path, draw_clip(320), config))
    assert read_transformer(weights, FORM)[0].shape == shape
    next(tmp_path.glob("*.json")).unlink()
    assert (
        read_transformer(load_weights(TRANSFORMER, str(tmp_path), weights.pin), FORM)[0].shape
        == shape
    )


@pytest.mark.parametrize(
    ("config", "extra", "cause"),
    [
        ({"model_type": "clip", "vision_config": {"hidden_act": "relu"}}, None, "activation=relu"),
        ({"model_cfg": {"vision_cfg": {"pool_type": "avg"}}}, None, "pool_type=avg"),
        ({"model_type": "siglip"}, None, "model_type siglip"),
        (
            {"model_cfg": {"vision_cfg": {"head_width": 80}}},
            None,
            "heads of width 80 do not divide",
        ),
        ({}, "visual.transformer.resblocks.0.ls_1.gamma", "ls_1.gamma, of a layer"),
    ],
)
def test_c39_what_we_would_run_differently_is_refused(tmp_path, config, extra, cause):
    tensors = draw_clip() | ({extra: np.ones(1)} if extra else {})
    with pytest.raises(LreidError, match=cause):
        read_transformer(load_weights(TRANSFORMER, saved(tmp_path, tensors, config)), FORM)


@pytest.mark.parametrize(
    ("config", "extra", "cause"),
    [
        ({"architecture": "resnetblur50"}, None, "resnetblur50"),
        ({"model_type": "resnet", "downsample_in_bottleneck": True}, None, "downsample_in"),
        ({}, "layer1.0.se.fc1.weight", "se.fc1.weight, of a layer"),
    ],
)
def test_c39_another_kind_of_resnet_is_refused(tmp_path, config, extra, cause):
    tensors = draw_resnet() | ({extra: np.ones(1)} if extra else {})
    with pytest.raises(LreidError, match=cause):
        read_resnet(load_weights(RESNET, saved(tmp_path, tensors, config)), "float32")


@pytest.mark.parametrize("method", ["steady", "aka"])
def test_a_method_learns_and_exports_on_dinov2(drawn, tmp_path, method):
    given = {"backbone": saved(tmp_path / "dino", draw_dinov2(), DINOV2)}
    given |= {"cnn.network": "backbone"} if method == "aka" else {}
    model, crops = tmp_path / "model", drawn / "mall/query"
    lreid_jax.learn(model, drawn / "mall", "mall", config="tiny", method=method, overrides=given)

    losses = lreid_jax.Model.open(model).revision("mall").facts["curves"]["images"]["loss"]
    assert np.mean(losses[-5:]) < 0.8 * np.mean(losses[:5])
    pixels = lreid_jax.export(model, "mall", "onnx", tmp_path / "e")["preprocessing"]
    names, expected, _ = lreid_jax.embed(model, crops, site="mall")
    images = np.stack([Image.open(x).resize((16, 32), Image.Resampling.BICUBIC) for x in names])
    values = np.float32((images / 255 - pixels["mean"]) / pixels["std"]).transpose(0, 3, 1, 2)
    (actual,) = onnxruntime.InferenceSession(tmp_path / "e").run(None, {"pixel_values": values})
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("method", "need"), [("steady", "a vision transformer"), ("adalreid", "a CLIP")]
)
def test_a_backbone_that_lacks_what_a_method_needs_is_refused(drawn, tmp_path, method, need):
    given = {"backbone": saved(tmp_path / "resnet", draw_resnet(), {})}
    with pytest.raises(LreidError, match=f"{method} needs {need}"):
        lreid_jax.learn(
            tmp_path / "m", drawn / "mall", "x", config="tiny", method=method, overrides=given
        )
