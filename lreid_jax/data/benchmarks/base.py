"""What the project knows about a benchmark."""

import dataclasses
import io
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from etils import epath

from lreid_jax.data.dataset import Dataset, Entry
from lreid_jax.data.folders import Folder
from lreid_jax.runtime.errors import LreidError, first_line

OFFICIAL_SPLIT = "the official split"

# People and images. None where the number varies.
Count = tuple[int, int | None]


@dataclasses.dataclass(frozen=True)
class Benchmark:
    name: str
    layout: str  # What its folder holds, for users who have to find it.
    recognise: Callable[[Folder], bool]
    read: Callable[[Folder], Dataset]
    official: tuple[Count, Count, Count]  # Train, query and gallery of one split.
    variant_of: str | None = None

    def distance(self, data: Dataset) -> int:
        """By how many people and images `data` differs from the official set."""
        return sum(
            abs(len(np.unique(data.people[rows])) - people) + abs(len(rows) - (images or len(rows)))
            for rows, (people, images) in zip(data.parts.values(), self.official, strict=True)
        )

    def resembles(self, data: Dataset) -> bool:
        """Copies of a benchmark differ a little; a user's site in its layout differs a lot."""
        return all(
            math.isclose(len(np.unique(data.people[rows])), people, rel_tol=0.1)
            for rows, (people, _) in zip(data.parts.values(), self.official, strict=True)
        )


def local_to_part(entry: Entry) -> Entry:
    """For sets that number training and test people both from 0."""
    side = "train" if entry.part == "train" else "test"
    return entry._replace(identity=f"{side}/{entry.identity}")


def read_mat(path: epath.Path, variable: str, read: Callable[[Mapping[str, Any]], Any]) -> Any:
    """Applies `read` to a MATLAB file's variables, with structs as dicts and cells as lists."""
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        return read(loadmat(io.BytesIO(path.read_bytes()), simplify_cells=True))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, MatReadError) as error:
        raise LreidError(
            f"cannot read {variable} from {path} ({first_line(error)}); copy that file from the "
            "dataset's official release"
        ) from error
