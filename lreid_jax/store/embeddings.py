"""Embeddings in a `.npz` file, and the space that they belong to."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from lreid_jax.runtime import files, outputs, records
from lreid_jax.runtime.errors import Damaged, LreidError

FORMAT = 2


class Space(NamedTuple):
    """Vectors can be compared only if their spaces' fingerprints are equal."""

    fingerprint: str
    mixture: Mapping[str, Sequence[float]]  # By the names of the sites.
    site: str | None  # The site that was named or recognised.
    revisions: Sequence[str] = ()  # The hash for each of those names. Format 1 has none.


class Embeddings(NamedTuple):
    names: Sequence[str]
    embeddings: Float[np.ndarray, "images dimensions"]
    space: Space

    def save(self, path: Path) -> None:
        with outputs.drafting(path) as draft, files.replacing(draft) as file:
            np.savez(
                file,
                names=np.array(self.names, str),
                embeddings=self.embeddings,
                space=self.space.fingerprint,
                recipe=json.dumps({"format": FORMAT, **self.space._asdict()}),
            )


def read_space(path: Path) -> Space:
    """The archive's own checksum covers the recipe."""
    if not path.is_file():
        raise LreidError(f"there is no file or folder {path}; check the path")
    try:
        with zipfile.ZipFile(path) as archive, archive.open("recipe.npy") as member:
            recipe = json.loads(str(np.lib.format.read_array(member, allow_pickle=False)))
    except Exception as error:  # Each step fails in its own way.
        raise Damaged(
            path, "or it was not written by `lreid embed`. Name such a file or a gallery"
        ) from error
    recipe = records.verified(recipe, path, FORMAT)
    with records.reading(path):
        return Space(**{key: value for key, value in recipe.items() if key != "format"})
