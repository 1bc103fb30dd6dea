"""Real weights against transformers, peft and timm, in float32. See docs/architecture.md."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from clips import Clip, at_three_depths
from helpers import relative_error

import lreid_jax
from lreid_jax.backbones import lora
from lreid_jax.backbones.clip_text import PROMPT, prompt_tokens
from lreid_jax.backbones.inception import INCEPTION, inception_features, inception_params
from lreid_jax.backbones.pixels import CLIP_REID, IMAGENET
from lreid_jax.backbones.protocol import InputForm
from lreid_jax.backbones.resnet_weights import RESNET, read_resnet
from lreid_jax.backbones.vit_weights import TRANSFORMER as CLIP
from lreid_jax.backbones.vit_weights import read_transformer
from lreid_jax.backbones.weights import load_weights
from lreid_jax.data.drawn import drawn_dataset
from lreid_jax.data.loading import inference_batches
from lreid_jax.methods.adapters import ThroughAdapter
from lreid_jax.methods.clipreid.objectives import ImageObjective
from lreid_jax.runtime import devices

pytestmark = pytest.mark.reference
torch = pytest.importorskip("torch")
F = torch.nn.functional
DEFAULTS = lreid_jax.load_config()
PROJECTIONS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj"}


def pixels_of(count, size):
    return next(inference_batches(drawn_dataset("drawn_street", 2).images, size, count))


def to_torch(images):
    return torch.tensor(np.array(images)).permute(0, 3, 1, 2)


def within(actual, expected, tolerance=1e-4):
    error = relative_error(actual, expected.detach().numpy())
    print(f"relative error {error:.1e}")
    return error < tolerance


@pytest.fixture(scope="module")
def clip():
    return Clip(load_weights(CLIP, DEFAULTS.backbone), (256, 128), 16, "float32")


@pytest.fixture
def reference(clip):
    """transformers' CLIP, filled by a renaming that shares nothing with the library's."""
    from transformers import CLIPConfig, CLIPModel

    renames = [
        ("visual.transformer.resblocks", "vision_model.encoder.layers"),
        ("transformer.resblocks", "text_model.encoder.layers"),
        ("visual.conv1", "vision_model.embeddings.patch_embedding"),
        ("visual.class_embedding", "vision_model.embeddings.class_embedding"),
        ("visual.positional_embedding", "vision_model.embeddings.position_embedding.weight"),
        ("positional_embedding", "text_model.embeddings.position_embedding.weight"),
        ("token_embedding", "text_model.embeddings.token_embedding"),
        ("visual.ln_pre", "vision_model.pre_layrnorm"),
        ("visual.ln_post", "vision_model.post_layernorm"),
        ("ln_final", "text_model.final_layer_norm"),
        *((".ln_", ".layer_norm"), (".attn.", ".self_attn."), ("c_fc", "fc1"), ("c_proj", "fc2")),
    ]
    state = {}
    for name, array in clip.weights.tensors.items():
        tensor = torch.tensor(array)
        for old, new in renames:
            name = name.replace(old, new)
        if "in_proj_" in name:
            state |= {
                name.replace("in_proj_", f"{x}_proj."): t
                for x, t in zip("qkv", tensor.chunk(3), strict=True)
            }
        elif name in ("visual.proj", "text_projection"):
            state[f"{name.replace('.proj', '_projection')}.weight"] = tensor.T.contiguous()
        else:
            state[name] = tensor
    model = CLIPModel(CLIPConfig(vision_config={"patch_size": 16})).eval()
    model.load_state_dict(state)
    return model


def image_features(model, images):
    vision = model.vision_model
    positions = vision.embeddings.position_embedding.weight
    grid = F.interpolate(positions[1:].T.reshape(1, 768, 14, 14), (16, 8), mode="bilinear")
    patches = (vision.embeddings.patch_embedding(images) + grid).flatten(2).mT
    first = (vision.embeddings.class_embedding + positions[0]).expand(len(images), 1, -1)
    x = vision.pre_layrnorm(torch.cat([first, patches], dim=1))
    for layer in vision.encoder.layers:
        before, x = x, layer(x, None)
    final = vision.post_layernorm(x[:, 0])
    return before[:, 0], final, model.visual_projection(final)


def test_image_tower(clip, reference):
    images = CLIP_REID.normalise(pixels_of(2, clip.size))
    features = at_three_depths(jax.jit(clip.image_tower.features)(clip.image_params, images))
    assert all(map(within, features, image_features(reference, to_torch(images))))


def test_text_tower_against_77_tokens(clip, reference):
    from transformers import CLIPTokenizer

    assert prompt_tokens(clip.weights)[:5] == [49406, 320, 1125, 539, 320]
    prompts = [
        PROMPT.replace("X X X X", words) for words in ("tall man in red", "small girl with bag")
    ]
    tokenizer = CLIPTokenizer.from_pretrained(DEFAULTS.backbone)
    ids = tokenizer(prompts, padding="max_length", max_length=77, return_tensors="pt")["input_ids"]
    slots = clip.weights.tensors["token_embedding.weight"][ids[:, 5:9].numpy()]

    actual = jax.jit(clip.text_tower.apply)({"params": clip.text_params}, slots)

    assert within(
        actual, reference.text_projection(reference.text_model(input_ids=ids).pooler_output)
    )


def test_the_transformers_layout_gives_the_same_parameters(clip, reference, tmp_path):
    from huggingface_hub import hf_hub_download

    reference.save_pretrained(tmp_path)
    shutil.copy(Path(hf_hub_download(DEFAULTS.backbone, "tokenizer.json")), tmp_path)
    other = Clip(load_weights(CLIP, str(tmp_path)), clip.size, 16, "float32")

    jax.tree.map(np.testing.assert_array_equal, other.image_params, clip.image_params)
    jax.tree.map(np.testing.assert_array_equal, other.text_params, clip.text_params)


@pytest.mark.parametrize("source", ["facebook/dinov2-small", "facebook/dinov2-base"])
def test_dinov2(source):
    from transformers import Dinov2Model

    size = 126, 70
    backbone, params = read_transformer(load_weights(CLIP, source), InputForm(size, 16, "float32"))
    images = backbone.preprocessing.normalise(pixels_of(2, size))

    features = jax.jit(backbone.features)(params, images)

    # In float64, so that only our own rounding counts.
    reference = Dinov2Model.from_pretrained(source).double()
    expected = reference(to_torch(images).double(), output_hidden_states=True)
    assert within(features.pooled, expected.pooler_output)
    assert within(features.tokens[-1], expected.hidden_states[-2])
    assert within(backbone.mean_patch(params, images, 2), expected.hidden_states[3][:, 1:].mean(1))


def test_c39_a_clip_built_like_laions_huge_one(tmp_path):
    from transformers import CLIPVisionConfig, CLIPVisionModelWithProjection

    shape = dict(hidden_size=160, num_attention_heads=2, intermediate_size=700, num_hidden_layers=3)
    config = CLIPVisionConfig(**shape, hidden_act="gelu", image_size=56, patch_size=14)
    config.initializer_factor = 3.0
    (reference := CLIPVisionModelWithProjection(config).eval()).save_pretrained(tmp_path)
    clip = Clip(load_weights(CLIP, str(tmp_path)), (56, 56), 14, "float32")
    images = CLIP_REID.normalise(pixels_of(2, clip.size))

    actual = clip.image_tower.features(clip.image_params, images).projected

    assert within(actual, reference(to_torch(images)).image_embeds)


def test_inception():
    import timm

    pixels = pixels_of(2, (299, 299))
    network = timm.create_model("inception_v3.tv_in1k", pretrained=True).eval()
    params = inception_params(load_weights(INCEPTION, DEFAULTS.inception))

    expected = network.forward_preaux(to_torch(pixels) / 255 * 2 - 1).mean(dim=(2, 3))
    assert within(jax.jit(inception_features)(params, pixels), expected)


def test_stage_two_loss_and_gradient_against_peft(clip, reference, rng):
    import peft

    def normal(scale, *shape):
        return rng.normal(0, scale, shape).astype(np.float32)

    labels, images = np.array([0, 0, 3, 3, 4, 4]), CLIP_REID.normalise(pixels_of(6, clip.size))
    adapter = {
        name: lora.Lora(normal(0.02, 12, 768, 64), normal(0.003, 12, 64, 768))
        for name in PROJECTIONS
    }
    heads = {
        name: {"scale": 1 + normal(0.1, width), "classifier": normal(0.05, 8, width)}
        for name, width in (("final", 768), ("projected", 512))
    }
    frozen = {
        "tower": clip.image_params,
        "weights": np.full(12, 4.0),
        "classes": 5,
        "texts": normal(0.1, 8, 512),
    }
    objective = ImageObjective(ThroughAdapter(clip.image_tower), lambda pixels, seeds: pixels)

    def total(params, frozen):
        encoded, _ = objective.encode(params, frozen, {"pixels": images, "seeds": None})
        return sum(objective.losses(params, frozen, encoded, {"labels": labels}).values())

    loss, gradients = jax.jit(jax.value_and_grad(total))(
        {"adapter": adapter, "heads": heads}, frozen
    )

    config = peft.LoraConfig(r=64, lora_alpha=256, target_modules=list(PROJECTIONS.values()))
    peft.inject_adapter_in_model(config, reference.vision_model)
    pairs = []
    for name, theirs in PROJECTIONS.items():
        for index, layer in enumerate(reference.vision_model.encoder.layers):
            module = getattr(layer.self_attn, theirs)
            for factor, linear in (("down", module.lora_A.default), ("up", module.lora_B.default)):
                linear.weight.data = torch.tensor(getattr(adapter[name], factor)[index].T.copy())
                pairs.append((getattr(gradients["adapter"][name], factor)[index].T, linear.weight))
    # In float64, because torch's own float32 gradient is over 1e-4 from the exact one here.
    features, y = (
        image_features(reference.double(), to_torch(images).double()),
        torch.tensor(labels),
    )
    expected = F.cross_entropy(
        features[2] @ torch.tensor(frozen["texts"][:5]).double().T, y, label_smoothing=0.1
    )
    for name, x in zip(heads, features[1:], strict=True):
        scale, classifier = (
            torch.tensor(np.float64(array), requires_grad=True) for array in heads[name].values()
        )
        logits = F.batch_norm(x, None, None, scale, training=True) @ classifier[:5].T
        expected = expected + 0.25 * F.cross_entropy(logits, y, label_smoothing=0.1)
        pairs += [
            (gradients["heads"][name]["scale"], scale),
            (gradients["heads"][name]["classifier"], classifier),
        ]
    for x in features:
        d, same = torch.cdist(x, x), y[:, None] == y
        expected = expected + F.relu((d * same).amax(1) - (d + 1e6 * same).amin(1) + 0.3).mean()
    expected.backward()

    assert within(loss, expected)
    assert within(
        np.concatenate([np.ravel(ours) for ours, _ in pairs]),
        torch.cat([x.grad.ravel() for _, x in pairs]),
    )


@pytest.mark.parametrize("source", [DEFAULTS.resnet, "microsoft/resnet-50"])
def test_resnet_in_testing_and_in_training(source):
    import timm
    from transformers import ResNetModel

    if source.startswith("timm/"):
        reference = timm.create_model(source.removeprefix("timm/"), pretrained=True, num_classes=0)
        last_stage = reference.layer4
    else:
        reference = ResNetModel.from_pretrained(source)
        last_stage = reference.encoder.stages[-1]
    for layer in last_stage.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.stride = (1, 1)
    resnet, params = read_resnet(load_weights(RESNET, source), "float32")
    images = IMAGENET.normalise(pixels_of(4, (256, 128)))

    def expected(training):
        output = reference.train(training)(to_torch(images))
        return getattr(output, "pooler_output", output).flatten(1)

    assert within(jax.jit(resnet.features)(params, images).pooled, expected(False))
    step = devices.parallel(lambda _, params, x: resnet.in_training(params, x, np.ones(4))[0])
    assert within(step(None, params, images[None]), expected(True))
