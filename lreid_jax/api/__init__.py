"""One function for each `lreid` command. `overrides` are settings by their dotted names."""

from collections.abc import Mapping
from typing import Any

Overrides = Mapping[str, Any] | None
