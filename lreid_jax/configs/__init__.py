"""Shipped configs. Each module has `get_config()`, and one for a table has `VARIANTS`: its rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Variant(NamedTuple):
    """A row of a table, which `lreid sweep` runs."""

    overrides: Mapping[str, Any]
    # mAP, and rank-1 where it was given, in percent: for "seen", "unseen" or a test set's name.
    published: Mapping[str, tuple[float, ...]] = {}
