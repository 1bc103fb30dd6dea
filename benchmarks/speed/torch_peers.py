"""The same work in PyTorch, with fused attention and Adam, and frozen adapters merged."""

import copy
import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import peft
import timm
import torch
import torchvision
import transformers
from scipy import linalg, special
from torch import Tensor, nn
from torch.nn import functional

from speed import cases, torch_losses
from speed.cases import CLASSES, Work
from speed.torch_input import DEVICE, test_batches, training_batches

SIZE = cases.HEIGHT, cases.WIDTH
PROMPT_TOKENS, PROMPT_PREFIX, PROMPT_SLOTS, END_TOKEN = 77, 5, 4, 11

OfSize = Callable[[int, str], Work]

# A probe of fewer images than features has a singular covariance.
warnings.filterwarnings("ignore", category=linalg.LinAlgWarning)
torch.backends.cudnn.benchmark = True
torch.set_float32_matmul_precision("high")


def _prepared(function: Callable[..., Any], mode: str) -> Callable[..., Any]:
    """`function`, compiled if asked, with a precision as its first argument."""
    run = torch.compile(function, dynamic=False) if mode == "compile" else function

    def under(precision: str, *arguments: Tensor) -> Any:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "autocast"):
            return run(*arguments)

    return under


def _stepper(loss: Callable[..., Tensor], trained: nn.Module, mode: str) -> Callable[..., None]:
    parameters = [x for x in trained.parameters() if x.requires_grad]
    adam, run = (
        torch.optim.Adam(parameters, 1e-5, weight_decay=1e-4, fused=True),
        _prepared(loss, mode),
    )

    def step(precision: str, *batch: Tensor) -> None:
        total = run(precision, *batch)
        total.backward()
        adam.step()
        adam.zero_grad()
        total.item()

    return step


def _on_training_batches(step: Callable[..., None], scratch: Path) -> OfSize:
    def of_size(size: int, precision: str) -> Work:
        batches = training_batches(cases.pictures(scratch, size))
        labels = torch.arange(size, device=DEVICE) // cases.INSTANCES
        return lambda: step(precision, next(batches), labels)

    return of_size


def _image_tower(scratch: Path) -> nn.Module:
    tower = transformers.CLIPVisionModelWithProjection.from_pretrained(
        scratch / "merged", attn_implementation="sdpa"
    )
    return tower.to(DEVICE)


def embed(scratch: Path, mode: str = "eager") -> OfSize:
    tower = _image_tower(scratch).eval()
    run = _prepared(lambda x: tower(x, interpolate_pos_encoding=True).image_embeds, mode)

    @torch.inference_mode()
    def first_vector(count: int, precision: str) -> np.ndarray:
        batches = test_batches(cases.pictures(scratch, count), SIZE)
        vectors = torch.cat([run(precision, batch) for batch in batches])
        return np.asarray(functional.normalize(vectors.float()).cpu()[0])

    return lambda *request: functools.partial(first_vector, *request)


def train_step(scratch: Path, mode: str = "eager") -> OfSize:
    # The earlier sites' adapters are in the merged weights, where they cost nothing.
    layers = ["q_proj", "k_proj", "v_proj", "out_proj"]
    tower = _image_tower(scratch)
    tower.visual_projection = nn.Linear(768, 512, bias=False, device=DEVICE)
    tower = peft.get_peft_model(tower, peft.LoraConfig(r=64, lora_alpha=256, target_modules=layers))
    clip, texts = tower.base_model.model, torch.randn(CLASSES, 512, device=DEVICE)
    heads = nn.ModuleList(_head(width) for width in (768, 512)).to(DEVICE)

    def loss(images: Tensor, labels: Tensor) -> Tensor:
        output = clip.vision_model(images, interpolate_pos_encoding=True, output_hidden_states=True)
        final, penultimate = output.pooler_output, output.hidden_states[-2][:, 0]
        projected = clip.visual_projection(final)
        identity = torch_losses.identity(heads[0](final), labels)
        identity += torch_losses.identity(heads[1](projected), labels)
        triplets = sum(torch_losses.triplet(x, labels) for x in (penultimate, final, projected))
        return 0.25 * identity + triplets + torch_losses.identity(projected @ texts.T, labels)

    return _on_training_batches(
        _stepper(loss, nn.ModuleList([tower, heads]).train(), mode), scratch
    )


def prompt_step(scratch: Path, mode: str = "eager") -> OfSize:
    config = transformers.CLIPTextConfig.from_dict({"attn_implementation": "sdpa"})
    tower = transformers.CLIPTextModelWithProjection(config).requires_grad_(False).to(DEVICE)
    text, template = tower.text_model, 0.02 * torch.randn(1, PROMPT_TOKENS, 512, device=DEVICE)
    prompts = nn.Embedding(CLASSES, PROMPT_SLOTS * 512, device=DEVICE)
    features = torch.randn(CLASSES, 512, device=DEVICE)

    def loss(labels: Tensor) -> Tensor:
        around = template.expand(len(labels), -1, -1)
        slots = prompts(labels).view(len(labels), PROMPT_SLOTS, -1)
        pieces = around[:, :PROMPT_PREFIX], slots, around[:, PROMPT_PREFIX + PROMPT_SLOTS :]
        tokens = text.embeddings(inputs_embeds=torch.cat(pieces, dim=1))
        end = text.encoder(tokens, is_causal=True).last_hidden_state[:, END_TOKEN]
        logits = features[labels] @ tower.text_projection(text.final_layer_norm(end)).T
        return torch_losses.contrastive(logits, labels) + torch_losses.contrastive(logits.T, labels)

    step = _stepper(loss, prompts, mode)
    return lambda size, precision: (
        lambda: step(precision, torch.randint(CLASSES, (size,), device=DEVICE))
    )


def select(scratch: Path, mode: str = "eager") -> OfSize:
    # Output 3 is `Mixed_6e`, and later layers are left out.
    inception = timm.create_model("inception_v3", features_only=True, out_indices=[3])
    inception = inception.eval().to(DEVICE, memory_format=torch.channels_last)
    run = _prepared(lambda images: inception(images)[0].mean(dim=(2, 3)), mode)
    samples = np.random.default_rng(0).normal(size=(cases.SITES, 2048, 768))
    sites = [(sample.mean(axis=0), np.cov(sample.T)) for sample in samples]

    @torch.inference_mode()
    def mixture(count: int, precision: str) -> None:
        batches = test_batches(cases.pictures(scratch, count), (299, 299))
        features = torch.cat([run(precision, batch) for batch in batches]).double().cpu().numpy()
        mean, covariance = features.mean(axis=0), np.cov(features.T)
        squared = [
            np.sum((mean - centre) ** 2)
            + np.trace(covariance + spread - 2 * linalg.sqrtm(covariance @ spread).real)
            for centre, spread in sites
        ]
        special.softmax(-np.sqrt(squared) / 0.05)

    return lambda *request: functools.partial(mixture, *request)


def aka_step(scratch: Path, mode: str = "eager") -> OfSize:
    resnet = torchvision.models.resnet50()
    resnet.layer4[0].conv2.stride = resnet.layer4[0].downsample[0].stride = (1, 1)
    resnet.fc = nn.Identity()
    student = nn.ModuleDict(
        {"resnet": resnet, "old": _head(2048), "graph": torch_losses.Graph(64, 2048)}
    )
    student = student.to(DEVICE, memory_format=torch.channels_last).train()
    teacher = copy.deepcopy(student).requires_grad_(False)
    student["new"] = _head(2048).to(DEVICE)

    def loss(images: Tensor, labels: Tensor) -> Tensor:
        features = student["resnet"](images)
        with torch.no_grad():
            before = teacher["old"](teacher["resnet"](images))
        old, new = student["old"](features), student["new"](features)
        fused = features + student["graph"](features.detach())
        vertices = [functional.normalize(x["graph"].vertices) for x in (student, teacher)]
        return (
            torch_losses.identity(new, labels)
            + torch_losses.distillation(old, new, before)
            + torch_losses.triplet(fused, labels)
            + 5e-4 * (vertices[0] - vertices[1]).square().sum(dim=1).mean()
        )

    return _on_training_batches(_stepper(loss, student, mode), scratch)


def _head(width: int) -> nn.Module:
    return nn.Sequential(nn.BatchNorm1d(width), nn.Linear(width, CLASSES, bias=False))
