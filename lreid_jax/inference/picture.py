"""Search results as a picture: a row for each query, with its matches to the right."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, PngImagePlugin

from lreid_jax.data.crops import files_in
from lreid_jax.data.folders import as_path
from lreid_jax.runtime import outputs, progress
from lreid_jax.runtime.errors import LreidError

SIZE = (128, 64)
CELL_WIDTH, CELL_HEIGHT, MARGIN = 70, 148, 4
MAX_QUERIES, MAX_MATCHES = 100, 50
MAKER = "lreid search"  # Marks a picture that a later search may replace.


def require_room(path: Path, inputs: Iterable[str]) -> None:
    if path.suffix.lower() != ".png":
        raise LreidError(f"the picture is a PNG file, so its name must end in .png, unlike {path}")
    outputs.require_room(path, _is_ours, inputs)


def _is_ours(path: Path) -> bool:
    with Image.open(path, formats=["PNG"]) as image:
        return image.info.get("Software") == MAKER


def draw_matches(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    lines = [
        [(query, "query"), *((row["match"], f"{row['score']:.3f}") for row in found)]
        for query, found in itertools.groupby(rows, lambda row: row["query"])
    ]
    if len(lines) > MAX_QUERIES or max(map(len, lines)) > MAX_MATCHES + 1:
        progress.say(
            f"The picture shows at most {MAX_QUERIES} queries with {MAX_MATCHES} matches each."
        )
    lines = [line[: MAX_MATCHES + 1] for line in lines[:MAX_QUERIES]]
    size = (CELL_WIDTH * max(map(len, lines)) + 3 * MARGIN, CELL_HEIGHT * len(lines) + MARGIN)
    sheet = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(sheet)
    for line_number, line in enumerate(lines):
        for column, (name, caption) in enumerate(line):
            x, y = (
                MARGIN + column * CELL_WIDTH + 2 * MARGIN * (column > 0),
                MARGIN + line_number * CELL_HEIGHT,
            )
            sheet.paste(_thumbnail(name), (x, y))
            pen.text((x, y + SIZE[0] + 2), caption, "black")
    (notes := PngImagePlugin.PngInfo()).add_text("Software", MAKER)
    with outputs.drafting(path) as draft:
        sheet.save(draft, "PNG", pnginfo=notes)


def _thumbnail(name: str | None) -> Image.Image:
    """A gallery outlives its images, so a missing one is no fault."""
    if name is not None:
        try:
            return Image.fromarray(
                files_in(as_path("."), [name]).pixels(0, SIZE, Image.Resampling.BILINEAR)
            )
        except LreidError:
            pass
    blank = Image.new("RGB", SIZE[::-1], "lightgrey")
    ImageDraw.Draw(blank).text((6, 56), "no match" if name is None else "file gone", "black")
    return blank
