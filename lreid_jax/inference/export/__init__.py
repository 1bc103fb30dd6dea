"""One site's merged model, for use without this library.

Every format takes `pixel_values`: float32 images of shape (batch, 3, height, width).
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from lreid_jax.data import drawn
from lreid_jax.data.loading import inference_batches
from lreid_jax.inference.encoder import Encoder
from lreid_jax.inference.export import onnx_file, stablehlo, transformers_folder
from lreid_jax.runtime import files, outputs
from lreid_jax.runtime.errors import LreidError, unknown_name
from lreid_jax.store.embeddings import Space

FORMAT = 1
TOLERANCE = 1e-4
CHECK_BATCHES = (1, 3)

Run = Callable[[np.ndarray], np.ndarray]
# Each gives the file's bytes, and a function that runs those very bytes.
SINGLE_FILES: dict[str, Callable[[Encoder, dict[str, Any]], tuple[bytes, Run]]] = {
    "onnx": onnx_file.build,
    "stablehlo": stablehlo.build,
}
FORMATS = (*SINGLE_FILES, "transformers")


def require_room(format: str, out: Path) -> None:
    if format not in FORMATS:
        raise unknown_name("format", format, FORMATS)
    outputs.require_room(out)
    if format in SINGLE_FILES:
        outputs.require_room(_sidecar(out), lambda x: json.loads(x.read_bytes())["adapter_weights"])


def write(encoder: Encoder, space: Space, format: str, out: Path) -> dict[str, Any]:
    """`encoder` is merged, and in float32."""
    pixels, (height, width) = encoder.backbone.preprocessing, encoder.size
    description: dict[str, Any] = {
        "format": FORMAT,
        "site": space.site,
        "space": space.fingerprint,
        "adapter_weights": space.mixture,
        "input": "pixel_values: float32 of shape (batch, 3, height, width)",
        "preprocessing": {
            "height": height,
            "width": width,
            "channels": "RGB",
            "resize": f"Pillow {pixels.resize}, with antialiasing, to the full size without "
            "cropping",
            "scale": "divide by 255, subtract mean, divide by std",
            "mean": pixels.mean,
            "std": pixels.std,
        },
        "dimensions": len(encoder.params["projection"]),
    }
    if format not in SINGLE_FILES:
        transformers_folder.write(encoder, description, out)
        return description
    content, run = SINGLE_FILES[format](encoder, description)
    difference = description["largest_difference"] = _largest_difference(encoder, run)
    if not difference <= TOLERANCE:
        raise LreidError(
            f"the {format} export differs from the library by {difference:.1e}, so it was not "
            "written; please report this with your package versions"
        )
    with outputs.drafting(out) as draft:
        files.write_json(_sidecar(draft), description)
        files.write_bytes(draft, content)
    return description


def _sidecar(out: Path) -> Path:
    return out.with_name(f"{out.name}.json")


def _largest_difference(encoder: Encoder, run: Run) -> float:
    crops = drawn.drawn_dataset("drawn_street", 2).images.take(range(max(CHECK_BATCHES)))
    expected, preprocessing = encoder(crops), encoder.backbone.preprocessing
    (pixels,) = inference_batches(crops, encoder.size, len(crops), preprocessing.resize)
    values = np.asarray(preprocessing.normalise(pixels)).transpose(0, 3, 1, 2)
    return float(
        np.max([np.abs(run(values[:count]) - expected[:count]).max() for count in CHECK_BATCHES])
    )
