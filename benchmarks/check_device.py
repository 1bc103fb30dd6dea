"""Checks that this machine's accelerator computes what a CPU does in float32.

python benchmarks/check_device.py

It uses full-size networks with random weights, so it downloads nothing. The exit status is 1 if
a result differs by more than its precision allows.
"""

import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from lreid_jax.backbones import lora
from lreid_jax.backbones.clip_text import PROMPT_SLOTS, TextTower
from lreid_jax.backbones.resnet import ResNet
from lreid_jax.backbones.transformer import BlockShape
from lreid_jax.backbones.vit import VisionTransformer
from lreid_jax.selection import wasserstein

TOLERANCES = {"float32": 1e-3, "bfloat16": 5e-2}
rng = np.random.default_rng(0)
IMAGES = rng.uniform(-1, 1, (2, 256, 128, 3)).astype(np.float32)

# From a precision and the arrays, to the results that are compared.
Computation = Callable[[str, PyTree], dict[str, PyTree]]


def _with_gradient(function: Callable[[PyTree], Array], trained: PyTree) -> dict[str, PyTree]:
    output, backward = jax.vjp(function, trained)
    return {
        "output": output,
        "gradient": backward(jnp.cos(jnp.arange(output.size)).reshape(output.shape)),
    }


def image_tower() -> tuple[Computation, PyTree]:
    tower = VisionTransformer(768, 12, BlockShape(12, 3072), 16, 16, "float32", 512)
    params = jax.jit(tower.init)(jax.random.key(0), IMAGES)["params"]

    def compute(dtype: str, arrays: PyTree) -> dict[str, PyTree]:
        params, images, adapters = arrays
        run, mixture = tower.clone(dtype=dtype).features, jnp.ones((1, tower.blocks))
        return _with_gradient(
            lambda x: jnp.asarray(run(params, images, x, mixture).projected), adapters
        )

    adapter = lora.new_adapter(params, list(lora.TARGETS), 32, rng)
    return compute, (params, IMAGES, lora.stack([adapter]))


def text_tower() -> tuple[Computation, PyTree]:
    tower = TextTower(512, 12, BlockShape(8, 2048), 512, "float32")
    slots = rng.normal(0, 0.02, (8, PROMPT_SLOTS, 512)).astype(np.float32)

    def compute(dtype: str, arrays: PyTree) -> dict[str, PyTree]:
        variables, slots = arrays
        apply = tower.clone(dtype=dtype).apply
        return _with_gradient(lambda trained: jnp.asarray(apply(variables, trained)), slots)

    return compute, (jax.jit(tower.init)(jax.random.key(0), slots), slots)


def resnet() -> tuple[Computation, PyTree]:
    network = ResNet(64, (3, 4, 6, 3), "float32")

    def compute(dtype: str, arrays: PyTree) -> dict[str, PyTree]:
        params, images = arrays
        run = network.clone(dtype=dtype).features
        return _with_gradient(lambda trained: run(trained, images).pooled, params)

    return compute, (jax.jit(network.init)(jax.random.key(0), IMAGES)["params"], IMAGES)


def selector() -> tuple[Computation, PyTree]:
    def compute(dtype: str, arrays: PyTree) -> dict[str, PyTree]:
        return {"distance": wasserstein.squared_distance(*map(wasserstein.fit_gaussian, arrays))}

    return compute, list(rng.normal(size=(2, 1024, 768)).astype(np.float32))


def main() -> int:
    cpu, device, failures = jax.devices("cpu")[0], jax.devices()[0], 0
    print(f"{device.device_kind} against the CPU in float32; relative errors:")
    for case in (image_tower, text_tower, resnet, selector):
        compute, arrays = case()
        run = jax.jit(compute, static_argnums=0)
        expected = jax.device_get(run("float32", jax.device_put(arrays, cpu)))
        for dtype, tolerance in TOLERANCES.items():
            for part, found in jax.device_get(run(dtype, jax.device_put(arrays, device))).items():
                ours, theirs = (np.asarray(ravel_pytree(x)[0]) for x in (found, expected[part]))
                error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
                verdict = "ok" if error <= tolerance else f"over {tolerance}"
                print(f"{case.__name__:12}{dtype:9}{part:9}{error:8.1e}  {verdict}", flush=True)
                failures += verdict != "ok"
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
