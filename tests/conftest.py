import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import tiny

import lreid_jax
from lreid_jax.cli.commands import dispatch

# Tests and the processes they start share compilations, but leave none behind.
_CACHE = tempfile.TemporaryDirectory()
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _CACHE.name)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
os.environ["JAX_PLATFORMS"] = "cpu"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """Holds street/, mall/, night/ and station/, each with train/, query/ and gallery/."""
    folder = tmp_path_factory.mktemp("drawn")
    lreid_jax.draw(folder, overrides={"drawn_people": 16})
    return folder


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """Gives the work folder of a finished `tiny` run of a method. Do not change it."""
    root = tmp_path_factory.mktemp("finished")

    def workdir(method):
        if not (root / method).exists():
            lreid_jax.run(tiny(method=method), root / method)
        return root / method

    return workdir


@pytest.fixture
def model(finished, tmp_path):
    """A copy of a `steady` model of drawn_street, drawn_mall and drawn_night."""
    return Path(shutil.copytree(finished("steady") / "model", tmp_path / "model"))


@pytest.fixture
def lreid(capsys):
    """Runs a command with --json and returns what it printed."""

    def call(*arguments):
        capsys.readouterr()
        dispatch([*map(str, arguments), "--json"])
        return json.loads(capsys.readouterr().out)

    return call


@pytest.fixture(scope="session")
def data_root():
    return os.environ["LREID_DATA"]
