"""What is done with a site before any model sees it."""

from pathlib import Path
from typing import Any

from lreid_jax import files, protocol, settings
from lreid_jax.api import Overrides
from lreid_jax.data import drawn, prepared
from lreid_jax.data.catalog import PathLike
from lreid_jax.data.folders import as_path
from lreid_jax.errors import LreidError


def check(site: PathLike, *, overrides: Overrides = None) -> dict[str, Any]:
    """Finds every problem of a site. It is fit to use if the result's "errors" is empty."""
    config = settings.load_config("default", overrides)
    return protocol.checked(protocol.catalog_of(config).open(site), config).summary()


def prepare(site: PathLike, out: PathLike, *, overrides: Overrides = None) -> dict[str, Any]:
    """Checks a site and writes it as a TFDS dataset, which then works wherever the site does."""
    config = settings.load_config("default", overrides)
    if as_path(out).exists():
        raise LreidError(f"{out} already exists; choose a new folder")
    report = protocol.checked(protocol.catalog_of(config).open(site), config).accept()
    prepared.write_prepared(report.site, as_path(out))
    return report.summary()


def draw(out: str | Path, *, overrides: Overrides = None) -> list[str]:
    """Writes the sites of drawn pedestrians into a new folder, and returns their folders."""
    config = settings.load_config("default", overrides)
    files.require_local(Path(out))
    if Path(out).exists() and files.visible_files(Path(out)):
        raise LreidError(f"{out} is not empty; choose a new folder")
    folders = [Path(out) / name.removeprefix("drawn_") for name in drawn.LOOKS]
    for name, folder in zip(drawn.LOOKS, folders, strict=True):
        images = drawn.drawn_site(name, config.drawn_people).images
        for row, path in enumerate(images.names):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(images.content(row))
    return list(map(str, folders))
