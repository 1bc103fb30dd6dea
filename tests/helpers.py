"""What several test files share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import lreid_jax

MAIN = [sys.executable, "-m", "lreid_jax.main"]
LREID = [sys.executable, "-c", "from lreid_jax.cli.commands import main; main()"]
# Two domains, no unseen one, and few steps.
SHORT = {
    "domains": "drawn_street,drawn_mall",
    "unseen": "",
    "max_steps": 8,
    "adalreid.prompts.max_steps": 4,
    "clipreid.prompts.max_steps": 4,
}


def tiny(**overrides):
    return lreid_jax.load_config("tiny", overrides)


def untimed(results):
    return results | {"seconds": None}


def flags(overrides):
    return [f"--config.{key}={value}" for key, value in overrides.items()]


def on_devices(count):
    return os.environ | {"JAX_NUM_CPU_DEVICES": str(count)}


def run_process(*command, devices=1, **options):
    arguments = list(map(str, command))
    return subprocess.run(
        arguments, capture_output=True, text=True, env=on_devices(devices), **options
    )


def save_noise(path, seed=None, size=(8, 16)):
    """An image that differs from those at other paths."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list("/".join(path.parts[-3:]).encode()) if seed is None else seed)
    Image.fromarray(rng.integers(0, 256, (size[1], size[0], 3), np.uint8)).save(path)
    return path


def write_tree(root, names):
    for name in names:
        save_noise(root / name)
    return root


def contents(folder):
    return {
        str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()
    }


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def relative_error(actual, expected):
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
