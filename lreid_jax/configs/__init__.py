"""Shipped configs. Each module has `get_config()`, and one for a table has `VARIANTS`: its rows.

The presets are here. The experiments are in the repository's `configs/`, which a wheel adds here.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from lreid_jax.settings.loading import Variant

__all__ = ["Variant"]

_checkout = Path(__file__).parents[2]
if (_checkout / "configs" / "aka_order1.py").is_file():
    __path__.append(str(_checkout / "configs"))

if TYPE_CHECKING:  # Type checkers do not follow `__path__`.

    def __getattr__(name: str) -> Any: ...
