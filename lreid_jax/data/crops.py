"""Crops of people, from files or from memory, and their decoding."""

import dataclasses
import functools
import io
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from etils import epath
from PIL import Image, ImageCms, ImageOps

from lreid_jax.runtime.errors import LreidError, first_line
from lreid_jax.runtime.files import is_url

SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".webp",
    ".tif",
    ".tiff",
    ".heic",
    ".heif",
    ".avif",
)
FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "HEIF", "AVIF")
HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")
COLUMNS = ("names", "identities", "tracks", "cameras", "times", "boxes")
MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 256 * 2**20

# MAX_PIXELS takes the place of Pillow's warning.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclasses.dataclass(frozen=True, eq=False)
class Crops:
    """Pictures, wherever they are kept, and whatever is known of each.

    `read` gives the picture of a name, or the bytes of its file. Labels are text.
    """

    names: Sequence[str]
    read: Callable[[str], bytes | Image.Image]
    identities: Sequence[str] | None = None
    tracks: Sequence[str] | None = None
    cameras: Sequence[str] | None = None
    times: Sequence[str | float] | None = None  # ISO 8601, or seconds into a video.
    boxes: Sequence[Sequence[float]] | None = None  # Left, top, right and bottom in the frame.
    mirrored: bool = False

    @classmethod
    def in_memory(cls, pictures: Iterable[np.ndarray | Image.Image], **labels: Any) -> "Crops":
        """From Pillow images or RGB arrays of uint8, named by their positions."""
        images = [Image.fromarray(x) if isinstance(x, np.ndarray) else x for x in pictures]
        return cls([*map(str, range(len(images)))], lambda name: images[int(name)], **labels)

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: Iterable[int]) -> "Crops":
        rows, columns = list(rows), {name: getattr(self, name) for name in COLUMNS}
        taken: Any = {k: [x[row] for row in rows] for k, x in columns.items() if x is not None}
        return dataclasses.replace(self, **taken)

    def content(self, row: int) -> bytes:
        """The bytes of an image file."""
        try:
            source = self.read(self.names[row])
        except (OSError, ValueError) as error:
            raise self._unreadable(row, error) from error
        return source if isinstance(source, bytes) else encode_png(source)

    def open(
        self, row: int, at_least: int | None = None, content: bytes | None = None
    ) -> Image.Image:
        try:
            return decode(self.read(self.names[row]) if content is None else content, at_least)
        except LreidError:
            raise
        except Exception as error:  # Pillow's decoders raise errors of many types.
            raise self._unreadable(row, error) from error

    def pixels(self, row: int, size: tuple[int, int], resample: Image.Resampling) -> np.ndarray:
        """The picture stretched to `size`, which is (height, width)."""
        pixels = np.asarray(self.open(row, 2 * max(size)).resize(size[::-1], resample))
        return pixels[:, ::-1] if self.mirrored else pixels

    def _unreadable(self, row: int, error: Exception) -> LreidError:
        if isinstance(error, Image.UnidentifiedImageError):
            cause = f"empty, or not one of {', '.join(FORMATS)}"
        elif isinstance(error, Image.DecompressionBombError):
            cause = f"over the limit of {MAX_PIXELS:,} pixels"
        else:
            cause = getattr(error, "strerror", None) or first_line(error)
        return LreidError(
            f"cannot read the image {self.names[row]} ({cause}); replace or remove it"
        )


def files_in(folder: epath.Path, names: Sequence[str]) -> Crops:
    """Image files, named relative to `folder` or absolutely."""
    return Crops(names, functools.partial(_read_file, folder))


def _read_file(folder: epath.Path, name: str) -> bytes:
    path = epath.Path(name) if is_url(name) else folder / name
    if size_of(path) > MAX_FILE_BYTES:
        raise ValueError(f"larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return path.read_bytes()


def size_of(path: epath.Path) -> int:
    # For a local file etils also looks up its owner's name, which a container may not know.
    return int(path.stat().length) if is_url(path) else os.path.getsize(path)


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


def _opened(content: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(content), formats=[x for x in FORMATS if x != "HEIF"])
    except Image.UnidentifiedImageError:
        if content[8:12] not in HEIF_BRANDS:
            raise
    try:
        import pillow_heif
    except ImportError:
        raise ValueError("HEIC files need another package: pip install pillow-heif") from None
    pillow_heif.register_heif_opener()
    return Image.open(io.BytesIO(content), formats=["HEIF"])


def decode(source: bytes | Image.Image, at_least: int | None = None) -> Image.Image:
    """Upright 8-bit sRGB. A large JPEG is shrunk while decoding, to `at_least` pixels a side.

    The result's `info["shrunk"]` says by how many times.
    """
    image = _opened(source) if isinstance(source, bytes) else source.copy()
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width}x{image.height} is over the limit of {MAX_PIXELS:,} pixels")
    whole_width = image.width
    if at_least:
        image.draft(None, (at_least, at_least))
    shrunk = whole_width / image.width
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # Pillow's conversion clips 16-bit grey instead of scaling it.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        raise ValueError("floating-point pixels have no fixed white")
    profile = image.info.get("icc_profile")
    if image.mode != "CMYK" or not profile:
        image = image.convert("RGBA" if image.mode == "P" else image.mode).convert("RGB")
    if profile and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.info["shrunk"] = shrunk
    return image


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Phones save Display P3, in which the same clothes have other numbers."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        flags = ImageCms.Flags.NOCACHE  # Its cache is not safe between threads.
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags
        )
    except (OSError, ImageCms.PyCMSError):  # A grey or broken profile says nothing about colour.
        return None


def encode_png(pixels: np.ndarray | Image.Image) -> bytes:
    buffer = io.BytesIO()
    image = Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
