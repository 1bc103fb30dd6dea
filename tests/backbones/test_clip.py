import jax
import jax.numpy as jnp
import numpy as np
import plain
import pytest
import safetensors.numpy
from clips import Clip, at_three_depths
from helpers import relative_error

from lreid_jax.backbones import lora
from lreid_jax.backbones.positions import resize_positions
from lreid_jax.backbones.vit_weights import TRANSFORMER as CLIP
from lreid_jax.backbones.vit_weights import draw_clip
from lreid_jax.backbones.weights import load_weights
from lreid_jax.runtime.errors import LreidError
from lreid_jax.runtime.precision import linear


@pytest.fixture(scope="module")
def clip():
    return Clip(load_weights(CLIP, "random"), (32, 16), 8, "float32")


@pytest.mark.parametrize("stride", [8, 6])
def test_image_tower_equals_a_plain_transformer(rng, stride):
    clip, t = Clip(load_weights(CLIP, "random"), (32, 20), stride, "float32"), draw_clip()
    image = rng.normal(size=(32, 20, 3)).astype(np.float32)
    patches = [
        np.einsum("yxc,ocyx->o", image[y : y + 8, x : x + 8], t["visual.conv1.weight"])
        for y in range(0, 25, stride)
        for x in range(0, 13, stride)
    ]
    tokens = np.stack([t["visual.class_embedding"], *patches]) + clip.image_params["positions"]
    first, last = plain.transformer(
        plain.layer_norm(np.float64(tokens), t, "visual.ln_pre"), t, "visual.", False
    )
    final = plain.layer_norm(last[0], t, "visual.ln_post")

    features = at_three_depths(jax.jit(clip.image_tower.features)(clip.image_params, image[None]))

    for actual, expected in zip(features, (first[0], final, final @ t["visual.proj"]), strict=True):
        assert relative_error(actual[0], expected) < 1e-5


def test_the_mean_patch_is_the_mean_of_a_blocks_patch_tokens(clip, rng):
    tower, images = clip.image_tower, rng.normal(size=(3, 32, 16, 3)).astype(np.float32)

    _, tokens, _ = jax.jit(tower.features)(clip.image_params, images)
    actual = jax.jit(tower.mean_patch, static_argnums=2)(clip.image_params, images, 0)

    assert relative_error(actual, np.mean(tokens[0][:, 1:], axis=1)) < 1e-5


def test_text_tower_equals_the_whole_padded_prompt(clip, rng):
    t, slots = draw_clip(), rng.normal(size=(3, 4, 64)).astype(np.float32)

    actual = jax.jit(clip.text_tower.apply)({"params": clip.text_params}, slots)

    for person, own in enumerate(slots):
        tokens = t["token_embedding.weight"].astype(np.float64)
        tokens[5:9] = own
        padded = np.vstack([tokens + t["positional_embedding"], rng.normal(size=(65, 64))])
        end = plain.transformer(padded, t, "", True)[-1][11]
        assert (
            relative_error(
                actual[person], plain.layer_norm(end, t, "ln_final") @ t["text_projection"]
            )
            < 1e-5
        )


def test_positions_shrink_without_antialiasing():
    positions = np.array([[9.0], *([x] for _ in range(4) for x in (0.0, 1.0, 4.0, 9.0))])
    np.testing.assert_allclose(resize_positions(positions, (1, 2))[:, 0], [9, 0.5, 6.5])


def test_native_input_keeps_the_middle_positions_and_clips_own_pixel_scale(rng):
    weights = load_weights(CLIP, "random")
    squeezed, native = (Clip(weights, (32, 16), 8, "float32", x) for x in (False, True))
    positions = weights.tensors["visual.positional_embedding"]
    middle = positions[[0, *(1 + 4 * row + column for row in range(4) for column in (1, 2))]]
    pixels = rng.uniform(size=(2, 32, 16, 3))
    as_pretrained = (pixels - [0.48145466, 0.4578275, 0.40821073]) / [
        0.26862954,
        0.26130258,
        0.27577711,
    ]

    actual = native.image_tower.features(native.image_params, 2 * pixels - 1).pooled

    expected = squeezed.image_tower.features(
        squeezed.image_params | {"positions": middle}, as_pretrained
    ).pooled
    assert relative_error(actual, expected) < 1e-5


def test_bfloat16_products_give_float32_close_to_the_exact_gradient(rng):
    x, kernel = (
        rng.normal(size=(2, 5, 8)).astype(np.float32),
        rng.normal(size=(6, 8)).astype(np.float32),
    )

    gradients = jax.grad(lambda *args: jnp.sum(linear(*args, "bfloat16") ** 2) / 2, (0, 1))(
        x, kernel
    )

    y = x @ kernel.T
    for actual, expected in zip(
        gradients, (y @ kernel, np.einsum("abo,abi->oi", y, x)), strict=True
    ):
        assert actual.dtype == np.float32
        assert 0 < relative_error(actual, expected) < 0.02


@pytest.mark.parametrize(
    ("weights", "update"), [((0.5, 0.5), [[2, 0], [0, 2]]), ((1, 0), [[4, 0], [0, 0]])]
)
def test_c19_mixtures_add_products_not_factors(weights, update):
    adapters = [{"query": lora.Lora(axis[None, :, None], axis[None, None])} for axis in np.eye(2)]
    params = {"block_0": {"query": {"kernel": np.zeros((2, 2))}}}

    merged = lora.merge(params, lora.stack(adapters), 4.0 * jnp.array(weights)[:, None])

    np.testing.assert_allclose(merged["block_0"]["query"]["kernel"], update)


@pytest.mark.parametrize("targets", [("q", "v"), ("k", "output", "mlp")])
def test_c19_merged_and_unmerged_towers_agree(clip, rng, targets):
    blank = lora.new_adapter(clip.image_params, targets, 3, rng)
    adapters = lora.stack(
        [jax.tree.map(lambda x: rng.normal(0, 0.1, x.shape), blank) for _ in range(2)]
    )
    weights, images = jnp.array([[0.2, 0.9], [0.8, 0.1]]), rng.normal(size=(2, 32, 16, 3))
    run = jax.jit(lambda *args: clip.image_tower.features(*args).projected)

    merged = run(lora.merge(clip.image_params, adapters, weights), images)

    np.testing.assert_allclose(merged, run(clip.image_params, images, adapters, weights), atol=1e-5)
    assert relative_error(merged, run(clip.image_params, images)) > 0.01


def test_a_pin_refuses_other_weights_and_accepts_a_copy(tmp_path):
    for name, blocks in (("first", 2), ("copy", 2), ("other", 3)):
        (tmp_path / name).mkdir()
        safetensors.numpy.save_file(draw_clip(blocks=blocks), tmp_path / name / "model.safetensors")
    pin = load_weights(CLIP, str(tmp_path / "first")).pin

    assert load_weights(CLIP, str(tmp_path / "copy"), pin).pin.sha256 == pin.sha256
    with pytest.raises(LreidError, match="trained on other weights"):
        load_weights(CLIP, str(tmp_path / "other"), pin)


def test_faults_of_a_weights_folder_are_named(tmp_path):
    with pytest.raises(LreidError, match="no folder"):
        load_weights(CLIP, str(tmp_path / "absent"))
    with pytest.raises(LreidError, match="holds no open_clip_model"):
        load_weights(CLIP, str(tmp_path))
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(LreidError, match="not a whole safetensors"):
        load_weights(CLIP, str(tmp_path))
    safetensors.numpy.save_file({"fc.weight": np.zeros(2)}, tmp_path / "model.safetensors")
    with pytest.raises(LreidError, match="must be a CLIP"):
        _ = Clip(load_weights(CLIP, str(tmp_path)), (32, 16), 8, "float32").image_params
    safetensors.numpy.save_file(draw_clip(), tmp_path / "model.safetensors")
    with pytest.raises(LreidError, match="tokenizer"):
        _ = Clip(load_weights(CLIP, str(tmp_path)), (32, 16), 8, "float32").text_params
