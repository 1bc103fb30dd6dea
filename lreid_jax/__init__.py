"""Lifelong person re-identification in JAX. docs/api.md describes these names."""

from importlib import import_module
from typing import Any

# Imported on first use, so that commands that need no JAX start without it.
_HOMES = {
    "LreidError": "runtime.errors",
    "load_config": "settings.loading",
    **dict.fromkeys(("register_method", "register_backbone"), "settings.registry"),
    "connect": "runtime.hosts",
    "Model": "model.model",
    **dict.fromkeys(("check", "prepare", "draw"), "api.data"),
    **dict.fromkeys(("learn", "sites", "remove"), "api.learning"),
    **dict.fromkeys(("evaluate", "embed", "route", "export"), "api.inference"),
    **dict.fromkeys(("index", "unindex", "search", "calibrate"), "api.galleries"),
    **dict.fromkeys(("run", "sweep"), "api.runs"),
    "report": "api.reports",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("allocator", "configs"):
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
