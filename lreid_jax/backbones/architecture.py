"""What a checkpoint's config says of its network that the shapes of its tensors do not."""

import re
from collections.abc import Mapping
from typing import Any

Config = Mapping[str, Any]
Architecture = dict[str, Any]

# Where there is no config, these hold. The text tower's keys start with "text_".
OPENAI = {"head_width": 64, "activation": "quick_gelu", "epsilon": 1e-5}
DINOV2 = {"head_width": 64, "activation": "gelu", "epsilon": 1e-6}
# The only values that we can run, for keys that change no tensor's name or shape.
OPEN_CLIP_PLAIN: dict[str, tuple[Any, ...]] = {
    "pool_type": ("tok", "argmax"),
    "global_average_pool": (False,),
    "no_causal_mask": (False,),
    "act_kwargs": (None, {}),
    "timm_model_name": (None,),
}
RESNET_PLAIN = {
    "hidden_act": ("relu",),
    "downsample_in_first_stage": (False,),
    "downsample_in_bottleneck": (False,),
}
TIMM_NAMES = r"(tv_|gluon_)?(resnet(26|50|101|152|200)|inception_v3)|vit_\w+_clip_\w+"


def described_by(config: Config) -> Architecture:
    """How the network differs from `OPENAI` or `DINOV2`. Raises ValueError if we cannot run it."""
    kind = config.get("model_type")
    if "model_cfg" in config:
        model = config["model_cfg"]
        activation = "quick_gelu" if model.get("quick_gelu") else "gelu"
        vision, text = (
            _open_clip(model.get(x, {}), activation) for x in ("vision_cfg", "text_cfg")
        )
    elif kind == "clip":
        vision, text = (
            _transformers(
                {**(config.get(x) or {}), **(config.get(f"{x}_dict") or {})}, width, OPENAI
            )
            for x, width in (("vision_config", 768), ("text_config", 512))
        )
    elif kind in ("clip_vision_model", "dinov2"):
        vision, text = _transformers(config, 768, DINOV2 if kind == "dinov2" else OPENAI), {}
    elif kind in (None, "resnet", "timm_wrapper"):
        _require(config, RESNET_PLAIN)
        if not re.fullmatch(TIMM_NAMES, config.get("architecture", "resnet50")):
            raise ValueError(f"the architecture {config['architecture']}")
        return {}
    else:
        raise ValueError(f"the model_type {kind}")
    for tower in filter(None, (vision, text)):
        _require(tower, {"activation": ("quick_gelu", "gelu")})
    usual = DINOV2 if kind == "dinov2" else OPENAI
    return {
        prefix + key: value
        for prefix, tower in (("", vision), ("text_", text))
        for key, value in tower.items()
        if value != usual[key]
    }


def _require(config: Config, allowed: Mapping[str, tuple[Any, ...]]) -> None:
    for key, values in allowed.items():
        if key in config and config[key] not in values:
            raise ValueError(f"{key}={config[key]}")


def _open_clip(tower: Config, activation: str) -> Architecture:
    _require(tower, OPEN_CLIP_PLAIN)
    from_heads = tower.get("width", 512) // tower["heads"] if "heads" in tower else 64
    return {
        "head_width": tower.get("head_width", from_heads),
        "activation": activation,
        "epsilon": (tower.get("norm_kwargs") or {}).get("eps", 1e-5),
    }


def _transformers(tower: Config, width: int, usual: Config) -> Architecture:
    """A config leaves out what equals transformers' defaults, which are the base model's."""
    heads = tower.get("num_attention_heads", width // 64)
    return {
        "head_width": tower.get("hidden_size", width) // heads,
        "activation": tower.get("hidden_act", usual["activation"]),
        "epsilon": tower.get("layer_norm_eps", usual["epsilon"]),
    }
