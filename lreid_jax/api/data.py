"""What is done with a site before any model sees it."""

from typing import Any

from lreid_jax.api import Overrides
from lreid_jax.data import drawn, prepared
from lreid_jax.data.checks import Report
from lreid_jax.data.folders import as_path
from lreid_jax.model import protocol
from lreid_jax.runtime import files
from lreid_jax.runtime.errors import LreidError
from lreid_jax.runtime.files import PathLike
from lreid_jax.settings.checked import Settings
from lreid_jax.settings.schema import Step


def _checked(site: PathLike, overrides: Overrides) -> Report:
    settings = Settings.of(overrides or {})
    settings.require_used(overrides, Step.FIND | Step.DECODE | Step.CHECK)
    return protocol.checked(protocol.catalog_of(settings).open(site), settings)


def check(site: PathLike, *, overrides: Overrides = None) -> dict[str, Any]:
    """Finds every problem of a site. It is fit to use if the result's "errors" is empty."""
    return _checked(site, overrides).summary()


def prepare(site: PathLike, out: PathLike, *, overrides: Overrides = None) -> dict[str, Any]:
    """Checks a site and writes it as a TFDS dataset, which then works wherever the site does."""
    if (folder := as_path(files.named(out, "--out"))).exists():
        raise LreidError(f"{out} already exists; choose a new folder")
    report = _checked(site, overrides).accept()
    prepared.write_prepared(report.data, folder)
    return report.summary()


def draw(out: PathLike, *, overrides: Overrides = None) -> list[str]:
    """Writes the sites of drawn pedestrians into a new folder, and returns their folders."""
    settings = Settings.of(overrides or {}).require_used(overrides, Step.DRAW)
    if files.visible_files(root := files.local(out, "the new folder")) or root.is_file():
        raise LreidError(f"{out} is not empty; choose a new folder")
    folders = [root / name.removeprefix("drawn_") for name in drawn.LOOKS]
    for name, folder in zip(drawn.LOOKS, folders, strict=True):
        images = drawn.drawn_dataset(name, settings.drawn_people).images
        for row, path in enumerate(images.names):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(images.content(row))
    return list(map(str, folders))
