"""Embeddings in a `.npz` file, with the space they belong to."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from lreid_jax import files
from lreid_jax.errors import LreidError

FORMAT = 1


class Space(NamedTuple):
    """Vectors can be compared only if their spaces' fingerprints are equal."""

    fingerprint: str
    mixture: Mapping[str, Sequence[float]]
    site: str | None  # The site that was named or recognised.


class Embeddings(NamedTuple):
    names: Sequence[str]
    embeddings: Float[np.ndarray, "images dimensions"]
    space: Space

    def save(self, path: Path) -> None:
        with files.replacing(path) as file:
            np.savez(
                file,
                names=np.array(self.names, str),
                embeddings=self.embeddings,
                space=self.space.fingerprint,
                recipe=json.dumps({"format": FORMAT, **self.space._asdict()}),
            )


def read_space(path: Path) -> Space:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            recipe = json.loads(str(arrays["recipe"]))
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise LreidError(
            f"{path} was not written by `lreid embed`; name such a file or a gallery"
        ) from error
    files.require_format(path, recipe.pop("format"), FORMAT)
    return Space(**recipe)
