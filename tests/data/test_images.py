import io
import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from lreid_jax.data.crops import Crops, decode
from lreid_jax.runtime.errors import LreidError

# Red above and blue below, so that any turn shows.
UPRIGHT = np.repeat(np.uint8([[200, 30, 30], [30, 30, 200]]), 32, axis=0)[:, None].repeat(
    32, axis=1
)


def saved(image, kind, **options):
    pillow_heif.register_heif_opener()
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def differs_by(content, expected=UPRIGHT):
    return np.abs(np.asarray(decode(content), float) - expected).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
def test_a_photo_taken_sideways_is_turned_upright(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = Image.fromarray(UPRIGHT).transpose(Image.Transpose.ROTATE_90)
    assert differs_by(saved(sideways, kind, exif=exif.tobytes())) < 6


@pytest.mark.parametrize(
    ("mode", "kind"), [("CMYK", "JPEG"), ("P", "PNG"), ("RGBA", "PNG"), ("RGB", "MPO")]
)
def test_other_modes_give_the_same_colours(mode, kind):
    assert (
        differs_by(
            saved(Image.fromarray(UPRIGHT).convert(mode, palette=Image.Palette.ADAPTIVE), kind)
        )
        < 6
    )


def test_a_heic_file_says_which_package_it_needs(monkeypatch):
    content = saved(Image.fromarray(UPRIGHT), "HEIF")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(LreidError, match=r"a\.heic.*pip install pillow-heif"):
        Crops(["a.heic"], lambda _: content).open(0)


def test_crops_in_memory_keep_their_labels_when_some_are_taken():
    crops = Crops.in_memory([UPRIGHT, Image.fromarray(UPRIGHT[::-1])], tracks="ab", times=[1, 2])
    taken = crops.take([1])
    assert (taken.tracks, taken.times, taken.cameras) == (["b"], [2], None)
    np.testing.assert_array_equal(taken.open(0), UPRIGHT[::-1])
    assert differs_by(crops.content(0)) == 0


def test_sixteen_bit_grey_is_scaled_not_clipped():
    assert (
        differs_by(saved(Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)), "PNG"), 100) == 0
    )


def test_a_colour_profile_is_applied():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    assert (
        differs_by(saved(Image.fromarray(UPRIGHT), "PNG", icc_profile=swapped), UPRIGHT[..., ::-1])
        < 1
    )
    assert differs_by(saved(Image.fromarray(UPRIGHT), "PNG", icc_profile=b"broken")) == 0


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_an_oversized_image_is_refused_from_its_header(side):
    content = bytearray(saved(Image.new("L", (1, 1)), "PNG"))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(LreidError, match=r"huge\.png.*limit of 120,000,000 pixels"):
        Crops(["huge.png"], lambda _: bytes(content)).open(0)
