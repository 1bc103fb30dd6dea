"""What the methods share that give each site a LoRA adapter on a frozen CLIP."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jaxtyping import Array, PyTree

from lreid_jax.methods.base import LearnedSite, Mixture, Task
from lreid_jax.methods.on_clip import ClipMethod
from lreid_jax.models import lora
from lreid_jax.models.precision import cast_kernels


@functools.partial(jax.jit, static_argnums=0)
def _merged(dtype: str, params: PyTree, adapters: Sequence[lora.Adapter], weights: Array) -> PyTree:
    return cast_kernels(
        lora.merge(params, lora.stack(adapters), weights) if adapters else params, dtype
    )


class AdapterMethod(ClipMethod):
    @property
    def scale(self) -> float:
        return float(self.own.lora.alpha / self.own.lora.rank)

    def new_adapter(self, task: Task) -> lora.Adapter:
        shape = self.own.lora
        return lora.new_adapter(
            self.clip.image_params, shape.targets, shape.rank, task.rng("adapter")
        )

    def tower_params(
        self, mixture: Mixture, learned: Sequence[LearnedSite], dtype: str | None = None
    ) -> PyTree:
        """The image tower with the mixture's adapters folded in. The others are never read."""
        used = [site for site in learned if site.name in mixture]
        with ThreadPoolExecutor() as pool:  # Most of the reading is checking each file's hash.
            adapters = list(pool.map(stored_adapter, used))
        return self.merged(adapters, [mixture[site.name] for site in used], dtype)

    def merged(
        self,
        adapters: Sequence[lora.Adapter],
        weights: Sequence[Sequence[float]],
        dtype: str | None = None,
    ) -> PyTree:
        scaled = self.scale * np.array(weights, np.float32)
        return _merged(dtype or self.clip.dtype, self.clip.image_params, adapters, scaled)


def stored_adapter(site: LearnedSite) -> lora.Adapter:
    return lora.from_arrays(site.read("adapter."))
