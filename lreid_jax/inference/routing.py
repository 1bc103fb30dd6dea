"""Choosing one mixture for a set of crops."""

from collections.abc import Callable
from typing import NamedTuple

from lreid_jax.data.crops import Crops
from lreid_jax.store.model_folder import Mixture


class Route(NamedTuple):
    site: str | None  # None if the crops come from no learned site.
    mixture: Mixture
    # The sites that many of the crops surely come from, for a method that can tell.
    present: tuple[str, ...] = ()


Router = Callable[[Crops], Route]
