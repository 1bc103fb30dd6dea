"""From crops to unit vectors, or to any other features."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree
from PIL import Image

from lreid_jax.backbones import lora
from lreid_jax.backbones.protocol import Backbone
from lreid_jax.data.crops import Crops
from lreid_jax.data.loading import inference_batches
from lreid_jax.inference.readouts import Embedding
from lreid_jax.runtime import devices, progress
from lreid_jax.runtime.precision import cast_kernels

# No setting: the batch size changes rounding, which must reach no mixture and no stored value.
FEATURE_BATCH = 32


def features_of(
    crops: Crops,
    readout: Callable[[PyTree, Array], Array],
    params: PyTree,
    size: tuple[int, int],
    label: str,
    batch_size: int = FEATURE_BATCH,
) -> Float[np.ndarray, "crops ..."]:
    """Applies `readout` to the crops at `size`, resized as its backbone wants, if it has one."""
    backbone = getattr(readout, "backbone", None)
    resize = backbone.preprocessing.resize if backbone else "bilinear"
    # Few images get a small batch, in powers of two so that few shapes are compiled.
    batch_size = min(batch_size, 1 << (len(crops) - 1).bit_length())
    batches = inference_batches(crops, size, batch_size, resize, devices.own_rows(batch_size))
    shown = progress.bar(batches, label, -(-len(crops) // batch_size), "batch")
    return devices.map_rows(readout, params, shown, len(crops), batch_size)


@functools.partial(jax.jit, static_argnums=0)
def merged_tower(
    dtype: str,
    tower: PyTree,
    adapters: lora.Adapter | None = None,
    mixture: Float[Array, "domains blocks"] | None = None,
) -> PyTree:
    """With the stacked adapters folded in, and its kernels rounded to `dtype`."""
    if adapters is not None and mixture is not None:
        tower = lora.merge(tower, adapters, mixture)
    return cast_kernels(tower, dtype)


@dataclasses.dataclass(frozen=True, eq=False)
class Encoder:
    """Pixels in, unit vectors out. It never changes, so any thread may call it.

    A vector is `projection @ (pooled - centre)` at unit length. `params` hold those two and the
    backbone's own as "tower". They may also hold "adapters", stacked by domain, with a "mixture"
    that includes their scale, and "halves", a second head for patch tokens.
    """

    backbone: Backbone
    params: dict[str, Any]
    size: tuple[int, int]
    batch_size: int = FEATURE_BATCH

    def __call__(
        self, crops: Crops | Iterable[np.ndarray | Image.Image]
    ) -> Float[np.ndarray, "crops dimensions"]:
        crops = crops if isinstance(crops, Crops) else Crops.in_memory(crops)
        readout = Embedding(self.backbone)
        if not len(crops):
            pixels = jax.ShapeDtypeStruct((1, *self.size, 3), np.uint8)
            return np.empty((0, jax.eval_shape(readout, self.params, pixels).shape[1]), np.float32)
        return features_of(crops, readout, self.params, self.size, "embedding", self.batch_size)

    def merged(self) -> "Encoder":
        """The same vectors, at a cost that does not grow with the number of adapters."""
        params = dict(self.params)
        adapted = params.pop("adapters", None), params.pop("mixture", None)
        params["tower"] = merged_tower(self.backbone.dtype, params["tower"], *adapted)
        return dataclasses.replace(self, params=jax.device_put(params))
