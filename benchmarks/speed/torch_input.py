"""JPEG files to batches on the device, with torchvision and a DataLoader."""

import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from speed import cases

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WORKERS = min(os.cpu_count() or 1, 16)
TO_TENSOR = [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.5])]


class Pictures:
    def __init__(self, folder: Path, transform: Callable[[Image.Image], Tensor]) -> None:
        self._paths, self._transform = sorted(folder.iterdir()), transform

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, row: int) -> Tensor:
        return self._transform(Image.open(self._paths[row]).convert("RGB"))


def _on_device(pictures: Pictures, **options: object) -> Iterator[Tensor]:
    for batch in DataLoader(pictures, pin_memory=DEVICE == "cuda", **options):
        yield batch.to(DEVICE, non_blocking=True, memory_format=torch.channels_last)


def test_batches(folder: Path, size: tuple[int, int]) -> Iterator[Tensor]:
    pictures = Pictures(folder, v2.Compose([v2.Resize(size), *TO_TENSOR]))
    batch_size = cases.embed_batch_size(DEVICE == "cuda")
    # Starting workers pays only while a GPU does the rest.
    workers = WORKERS if DEVICE == "cuda" and len(pictures) > batch_size else 0
    return _on_device(pictures, batch_size=batch_size, num_workers=workers)


def training_batches(folder: Path) -> Iterator[Tensor]:
    """All of the folder's pictures in every batch, augmented anew."""
    size = cases.HEIGHT, cases.WIDTH
    moves = [
        v2.Resize(size, v2.InterpolationMode.BICUBIC),
        v2.RandomHorizontalFlip(),
        v2.RandomCrop(size, 10),
    ]
    pictures = Pictures(folder, v2.Compose([*moves, *TO_TENSOR, v2.RandomErasing(value="random")]))
    rows = itertools.repeat(range(len(pictures)))
    return _on_device(pictures, batch_sampler=rows, num_workers=WORKERS if DEVICE == "cuda" else 0)
