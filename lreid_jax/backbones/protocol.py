"""What a method can ask of a backbone. A backbone is a hashable value that holds no arrays."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from jaxtyping import Array, Float, PyTree

from lreid_jax.backbones.lora import Adapter
from lreid_jax.backbones.pixels import Preprocessing


class InputForm(NamedTuple):
    """What a backbone is built for."""

    size: tuple[int, int]  # Height and width.
    stride: int  # Between patches, where there are any.
    dtype: str  # Of the inputs to matrix products.
    # Whether patches are as far apart, and pixels as scaled, as in CLIP's pretraining.
    native: bool = False


class Features(NamedTuple):
    pooled: Float[Array, "batch width"]
    tokens: Sequence[Float[Array, "batch tokens width"]] = ()  # After each block but the last.
    projected: Float[Array, "batch projection"] | None = None  # What is compared with texts.


class Backbone(Protocol):
    """Parameters are nested dictionaries. Those called "kernel" may be rounded to `dtype`."""

    @property
    def width(self) -> int:
        """Of the pooled features."""

    @property
    def dtype(self) -> str: ...

    @property
    def preprocessing(self) -> Preprocessing: ...

    def features(
        self,
        params: PyTree,
        images: Float[Array, "batch height width 3"],
        adapters: Adapter | None = None,
        mixture: Float[Array, "domains blocks"] | None = None,
    ) -> Features:
        """`images` are normalised. Only an `Adaptable` is given adapters, stacked by domain."""


@runtime_checkable
class Adaptable(Backbone, Protocol):
    """A transformer, whose parameters `block_N` hold the layers that `lora.TARGETS` names."""

    @property
    def blocks(self) -> int: ...

    @property
    def patch(self) -> int: ...

    def mean_patch(self, params: PyTree, images: Array, block: int) -> Float[Array, "batch width"]:
        """The mean patch token after that block, from 0."""

    def resized(self, params: PyTree, size: tuple[int, int], to: tuple[int, int]) -> PyTree:
        """The parameters for the same views at another size."""


@runtime_checkable
class BatchNormed(Protocol):
    """A backbone whose top-level parameters each hold a running "mean" and "variance"."""

    def in_training(self, params: PyTree, images: Array, real: Array) -> tuple[Array, PyTree]:
        """The pooled features under the batch's own moments, and those moments."""
