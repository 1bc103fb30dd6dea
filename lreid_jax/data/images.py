"""Pictures by name, and their decoding."""

import dataclasses
import functools
import io
import warnings
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pillow_heif
from etils import epath
from PIL import Image, ImageCms, ImageOps

from lreid_jax.errors import LreidError, first_line
from lreid_jax.files import is_url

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
MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 256 * 2**20

pillow_heif.register_heif_opener()
# MAX_PIXELS takes the place of Pillow's warning.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclasses.dataclass(frozen=True, eq=False)
class Images:
    """Pictures, wherever they are kept. `read` gives the bytes of the image file of a name."""

    names: Sequence[str]
    read: Callable[[str], bytes]
    mirrored: bool = False

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: Iterable[int]) -> "Images":
        return dataclasses.replace(self, names=[self.names[row] for row in rows])

    def content(self, row: int) -> bytes:
        try:
            return self.read(self.names[row])
        except (OSError, ValueError) as error:
            raise self._unreadable(row, error) from error

    def open(
        self, row: int, at_least: int | None = None, content: bytes | None = None
    ) -> Image.Image:
        try:
            return decode(self.content(row) if content is None else content, at_least)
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


def files_in(folder: epath.Path, names: Sequence[str]) -> Images:
    """Image files, named relative to `folder` or absolutely."""
    return Images(names, functools.partial(_read_file, folder))


def _read_file(folder: epath.Path, name: str) -> bytes:
    path = epath.Path(name) if is_url(name) else folder / name
    if path.stat().length > MAX_FILE_BYTES:
        raise ValueError(f"larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return path.read_bytes()


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


def decode(content: bytes, at_least: int | None = None) -> Image.Image:
    """Upright 8-bit sRGB. A large JPEG is shrunk while decoding, to `at_least` pixels a side."""
    image: Image.Image = Image.open(io.BytesIO(content), formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width}x{image.height} is over the limit of {MAX_PIXELS:,} pixels")
    if at_least:
        image.draft(None, (at_least, at_least))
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
    return image if image.mode == "RGB" else image.convert("RGB")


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
