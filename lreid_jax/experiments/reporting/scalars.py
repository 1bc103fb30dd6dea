"""Training curves as TensorBoard events."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path


class Scalars:
    def __init__(self) -> None:
        self._written: dict[Path, int] = {}

    def write(self, folder: Path, curves: Mapping[str, Sequence[float]]) -> None:
        """Adds the steps that are new. A resumed stage starts over, so that none stands twice."""
        from tensorboardX import SummaryWriter

        if folder not in self._written:
            shutil.rmtree(folder, ignore_errors=True)
        start = self._written.get(folder, 0)
        with SummaryWriter(str(folder), filename_suffix=f".{start:09}") as writer:
            for name, values in curves.items():
                for step, value in enumerate(values[start:], start + 1):
                    writer.add_scalar(name.replace(" ", "_"), value, step)
                self._written[folder] = len(values)
