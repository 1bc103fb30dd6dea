"""What the methods share that give each site a LoRA adapter on a frozen backbone."""

import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from jaxtyping import PyTree

from lreid_jax.backbones import lora
from lreid_jax.backbones.pretrained import Pretrained
from lreid_jax.backbones.protocol import Backbone, Features
from lreid_jax.inference.encoder import merged_tower
from lreid_jax.settings.recipe import LoraShape
from lreid_jax.store.model_folder import Mixture, Revision

T = TypeVar("T")


def each(read: Callable[[Revision], T], revisions: Sequence[Revision]) -> list[T]:
    """In threads, since most of the reading is checking each file's hash."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(read, revisions))


def stored_adapter(revision: Revision) -> lora.Adapter:
    return lora.from_arrays(revision.read("adapter."))


def adapted(shape: LoraShape, revisions: Sequence[Revision], mixture: Mixture) -> dict[str, Any]:
    """An encoder's "adapters" and "mixture". Revisions outside the mixture are never read."""
    if not (used := [revision for revision in revisions if revision.sha256 in mixture]):
        return {}
    weights = np.array([mixture[revision.sha256] for revision in used], np.float32)
    return {"adapters": lora.stack(each(stored_adapter, used)), "mixture": shape.scale * weights}


def folded(
    pretrained: Pretrained, shape: LoraShape, revisions: Sequence[Revision], mixture: Mixture
) -> PyTree:
    """The backbone's parameters under `mixture`."""
    return merged_tower(pretrained.dtype, pretrained.params, **adapted(shape, revisions, mixture))


@dataclasses.dataclass(frozen=True)
class ThroughAdapter:
    """The forward pass of training: the frozen "tower", and the "adapter" at its "weights"."""

    backbone: Backbone

    def __call__(self, params: PyTree, frozen: PyTree, images: Any) -> Features:
        adapters, mixture = lora.stack([params["adapter"]]), frozen["weights"][None]
        return self.backbone.features(frozen["tower"], images, adapters, mixture)
