"""One site's merged model, for use without this library.

Every format takes `pixel_values`: float32 images of shape (batch, 3, height, width).
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from lreid_jax import files
from lreid_jax.data import drawn
from lreid_jax.data.loading import inference_batches
from lreid_jax.deploy.export import onnx_graph, stablehlo, transformers_folder
from lreid_jax.deploy.model import Model
from lreid_jax.errors import LreidError, unknown_name
from lreid_jax.methods.base import Encoder

FORMAT = 1
TOLERANCE = 1e-4
CHECK_BATCHES = (1, 3)

Run = Callable[[np.ndarray], np.ndarray]
# Each gives the file's bytes, and a function that runs those very bytes.
SINGLE_FILES: dict[str, Callable[[Encoder, dict[str, Any]], tuple[bytes, Run]]] = {
    "onnx": onnx_graph.build,
    "stablehlo": stablehlo.build,
}
FORMATS = (*SINGLE_FILES, "transformers")


def export_site(model: Model, site: str, format: str, out: Path) -> dict[str, Any]:
    if format not in FORMATS:
        raise unknown_name("format", format, FORMATS)
    space = model.site_space(site)
    if out.exists():
        raise LreidError(f"{out} already exists; remove it or choose another --out")
    files.require_writable(out)
    tower, params = model.method.encoder(space.mixture, model.learned, "float32")
    encoder = Encoder(tower, jax.device_get(params))
    description: dict[str, Any] = {
        "format": FORMAT,
        "site": site,
        "space": space.fingerprint,
        "adapter_weights": space.mixture,
        "input": "pixel_values: float32 of shape (batch, 3, height, width)",
        "preprocessing": model.preprocessing(),
        "dimensions": len(params["projection"]),
    }
    if format not in SINGLE_FILES:
        transformers_folder.write(encoder, description, out)
        return description
    content, run = SINGLE_FILES[format](encoder, description)
    description["largest_difference"] = _largest_difference(model, encoder, run)
    if not description["largest_difference"] <= TOLERANCE:
        raise LreidError(
            f"the {format} export differs from the library by "
            f"{description['largest_difference']:.1e}, "
            "so it was not written; please report this with your package versions"
        )
    files.write_json(out.with_name(f"{out.name}.json"), description)
    files.write_bytes(out, content)
    return description


def _largest_difference(model: Model, encoder: Encoder, run: Run) -> float:
    images = drawn.drawn_site("drawn_street", 2).images.take(range(max(CHECK_BATCHES)))
    expected = model.method.embed(encoder, images)
    preprocessing = model.method.preprocessing
    (pixels,) = inference_batches(images, model.method.size, len(images), preprocessing.resize)
    values = np.asarray(preprocessing.normalise(pixels)).transpose(0, 3, 1, 2)
    return float(
        np.max([np.abs(run(values[:count]) - expected[:count]).max() for count in CHECK_BATCHES])
    )
