"""What several test files share."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import lreid_jax

MAIN = [sys.executable, "-m", "lreid_jax.main"]
LREID = [sys.executable, "-c", "from lreid_jax.cli.commands import main; main()"]
# Two domains, no unseen one, and few steps.
SHORT = {"domains": "drawn_street,drawn_mall", "unseen": "", "max_steps": 8}


def short(method):
    """`SHORT` for a method, with few steps for its prompts too."""
    prompts = {f"{method}.prompts.max_steps": 4} if method in ("adalreid", "clipreid") else {}
    return SHORT | prompts | {"method": method}


def revisions_of(model):
    return list(lreid_jax.Model.open(model).newest.values())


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


def unprivileged():
    """Put before a command, it makes file permissions bind root too."""
    rights = "-dac_override,-dac_read_search"
    return ["setpriv", f"--bounding-set={rights}", f"--inh-caps={rights}"] * (os.geteuid() == 0)


class Killed(BaseException):
    pass


def killed_after(steps, work):
    """Whether `work` finishes within so many renamings, deletions and commits.

    Otherwise it is stopped at the next, and as after a kill, none of its clean-up takes effect.
    """
    from lreid_jax.store.database import Database

    ticks = itertools.count(-steps)

    def dying(operation):
        def call(*arguments, **options):
            if next(ticks) >= 0:
                raise Killed
            return operation(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for owner, names in (
            (os, ("replace", "unlink", "rmdir")),
            (Database, ("commit", "rebuild")),
        ):
            for name in names:
                patch.setattr(owner, name, dying(getattr(owner, name)))
        try:
            work()
        except Killed:
            return False
    return True
