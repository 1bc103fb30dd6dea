"""Writes the pictures and the random full-size weights that both sides read.

python -m speed.inputs SCRATCH DATA_ROOT
"""

import itertools
import json
import sys
import timeit
from pathlib import Path

import jax

import lreid_jax
from lreid_jax.cli.process import run_process
from lreid_jax.data.catalog import Catalog
from lreid_jax.runtime.precision import linear, product_dtype
from speed import cases, rehearsal

DISTINCT_PICTURES = 512
PRODUCT_SIDE = 4096


def write_pictures(scratch: Path, data_root: str, counts: set[int]) -> None:
    site = Catalog(data_root or ".", 128).open("market1501" if data_root else "drawn_street")
    images = site.images.take(site.train[:DISTINCT_PICTURES])
    crops = [images.open(row).resize((64, 128)) for row in range(len(images))]
    for count in counts:
        cases.pictures(scratch, count).mkdir()
        for row, crop in zip(range(count), itertools.cycle(crops)):
            crop.save(cases.pictures(scratch, count) / f"{row:05d}.jpg", quality=90)


def product_rate() -> float:
    """Operations a second in one large matrix product."""
    dtype = product_dtype("auto")
    side = PRODUCT_SIDE * (1 if jax.default_backend() == "cpu" else 4)
    matrix = jax.random.normal(jax.random.key(0), (side, side)).astype(dtype)
    product = jax.jit(lambda x, y: linear(x, y, dtype))
    times = timeit.repeat(lambda: product(matrix, matrix).block_until_ready(), number=1, repeat=10)
    return 2 * side**3 / min(times)


def main() -> int:
    scratch, on_gpu = Path(sys.argv[1]), jax.default_backend() == "gpu"
    sizes = (x.on_gpu if on_gpu else x.on_cpu for x in cases.CASES.values() if x.uses_torch)
    write_pictures(scratch, sys.argv[2], {rehearsal.SITE_PICTURES, *itertools.chain(*sizes)})
    model = rehearsal.write_model(scratch)
    lreid_jax.export(model, model.sites[0], "transformers", scratch / "merged")
    device = f"{jax.devices()[0].device_kind}, JAX {jax.__version__}"
    print(json.dumps({"on_gpu": on_gpu, "device": device, "rate": product_rate()}))
    return 0


if __name__ == "__main__":
    sys.exit(run_process(main))
