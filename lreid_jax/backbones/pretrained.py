"""A model's frozen networks, each loaded on first use."""

import hashlib
import threading
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

from lreid_jax.backbones import resnet_weights, vit_weights
from lreid_jax.backbones.inception import INCEPTION
from lreid_jax.backbones.protocol import Adaptable, Backbone, InputForm
from lreid_jax.backbones.weights import RANDOM, Pin, Weights, load_weights, require_pinned
from lreid_jax.runtime.errors import LreidError
from lreid_jax.runtime.precision import product_dtype
from lreid_jax.settings.checked import Settings
from lreid_jax.settings.registry import BACKBONES

T = TypeVar("T")
NETWORKS = {x.setting: x for x in (vit_weights.TRANSFORMER, resnet_weights.RESNET, INCEPTION)}


class Pretrained:
    """`pins` are those of an existing model, and `folder` holds its random weights, if any."""

    def __init__(
        self, settings: Settings, pins: Mapping[str, Pin] | None = None, folder: Path | None = None
    ) -> None:
        self._settings, self._pins, self._folder = settings, pins or {}, folder
        self._made: dict[Hashable, Any] = {}
        self._lock = threading.RLock()
        self.size = settings.height, settings.width
        self.setting = settings.learner.traits.networks[0]  # The one that names the backbone.

    @property
    def dtype(self) -> str:
        return product_dtype(self._settings.precision)

    @property
    def backbone(self) -> Backbone:
        return self.once("backbone", self._build)[0]

    @property
    def params(self) -> PyTree:
        return self.once("backbone", self._build)[1]

    @property
    def transformer(self) -> Adaptable:
        if not isinstance(backbone := self.backbone, Adaptable):
            raise self.unfit("a vision transformer, such as CLIP's or DINOv2")
        return backbone

    def unfit(self, need: str) -> LreidError:
        return LreidError(
            f"the method {self._settings.method} needs {need}, which "
            f"{self._settings.values[self.setting]} is not; choose another {self.setting} or method"
        )

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Keeps what follows from the frozen weights alone, for as long as they are kept."""
        with self._lock:
            if key not in self._made:
                self._made[key] = make()
            made: T = self._made[key]
            return made

    def weights(self, setting: str) -> Weights:
        return self.once(("weights", setting), lambda: self._load(setting))

    def _load(self, setting: str) -> Weights:
        source, pin = self._settings.values[setting], self._pins.get(setting)
        if pin and source != pin.source and RANDOM in (source, pin.source):
            raise LreidError(
                f"the model in {self._folder} has the {setting} {pin.source!r}, not {source!r}; "
                "leave that setting out or start a new model"
            )
        if source not in BACKBONES:
            if pin and not pin.file:
                raise LreidError(f"pass the file of the backbone {pin.source} with --plugin")
            return load_weights(NETWORKS[setting], source, pin, self._folder)
        params, digest = self._registered()[1], hashlib.sha256()
        for leaf in jax.tree.leaves(params):
            digest.update(np.ascontiguousarray(leaf).tobytes())
        found = Pin(source, "", None, digest.hexdigest(), {})
        require_pinned(NETWORKS[setting], source, found, pin)
        return Weights(found, {})

    def _form(self) -> InputForm:
        native = self._settings.learner.traits.native_input
        return InputForm(self.size, self._settings.stride, self.dtype, native)

    def _registered(self) -> tuple[Backbone, PyTree]:
        build = BACKBONES[self._settings.values[self.setting]]
        return self.once("registered", lambda: build(self._form()))

    def _build(self) -> tuple[Backbone, PyTree]:
        weights = self.weights(self.setting)
        if weights.pin.source in BACKBONES:
            return self._registered()
        if resnet_weights.holds_resnet(weights):
            return resnet_weights.read_resnet(weights, self.dtype)
        return vit_weights.read_transformer(weights, self._form())
