"""Drawn pedestrians, for trying the project without anyone's real pictures.

A person is an outfit. A site has its own light, backgrounds and resolution, and each of its
cameras a tint of its own.
"""

import colorsys
import dataclasses
import functools
import zlib

import numpy as np
from PIL import Image, ImageDraw

from lreid_jax.data.crops import Crops, encode_png
from lreid_jax.data.dataset import GALLERY, QUERY, TRAIN, Dataset, Entry, dataset_of
from lreid_jax.data.names import MARKET_NAME

WIDTH, HEIGHT = 64, 128
CAMERAS = 3
IMAGES_PER_PERSON = 2 * CAMERAS
SKINS = ((245, 208, 180), (214, 164, 124), (160, 110, 76), (98, 66, 46))
HAIRS = ((25, 20, 18), (92, 58, 30), (205, 170, 90), (160, 160, 160))

Colour = tuple[int, int, int]


@dataclasses.dataclass(frozen=True)
class Look:
    light: tuple[float, float, float]
    wall: Colour
    floor: Colour
    clutter: int  # Shapes in the background.
    pixels_high: int  # What the camera resolves.
    noise: float


LOOKS = {
    "drawn_street": Look((1.05, 1.0, 0.92), (150, 170, 150), (120, 120, 125), 4, 128, 3),
    "drawn_mall": Look((1.15, 0.92, 0.62), (225, 205, 185), (190, 150, 110), 12, 72, 5),
    "drawn_night": Look((0.42, 0.5, 0.72), (60, 65, 95), (70, 70, 80), 6, 40, 9),
    "drawn_station": Look((0.72, 0.92, 0.8), (130, 95, 85), (175, 175, 165), 8, 56, 6),
}


def drawn_dataset(name: str, people: int) -> Dataset:
    """A site with so many people to train on, and as many others to test on."""
    entries = []
    for person in range(1, 2 * people + 1):
        for shot in range(IMAGES_PER_PERSON):
            camera = shot % CAMERAS + 1
            part = TRAIN if person <= people else QUERY if shot == person % CAMERAS else GALLERY
            path = f"{part}/{person:04d}_c{camera}_{shot}.png"
            entries.append(Entry(path, str(person), str(camera), part))
    return dataset_of(name, Crops([], functools.partial(_draw, name)), entries, "drawn pedestrians")


def _rng(*words: object) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(words).encode()))


def _colour(rng: np.random.Generator) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(
        rng.random(), rng.uniform(0.1, 0.9), rng.uniform(0.25, 1)
    )
    return int(255 * red), int(255 * green), int(255 * blue)


@functools.lru_cache(maxsize=4096)
def _draw(data: str, path: str) -> bytes:
    entry, look, shot = MARKET_NAME.parse(path), LOOKS[data], _rng(data, path)
    assert entry is not None
    image = _background(look, shot)
    _person(ImageDraw.Draw(image), _rng(data, "person", entry.identity), shot)
    if shot.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    image = image.resize((look.pixels_high // 2, look.pixels_high), Image.Resampling.BOX)
    tint = _rng(data, "camera", entry.camera).uniform(0.88, 1.12, 3)
    pixels = np.asarray(image) * tint * look.light * shot.uniform(0.85, 1.15)
    return encode_png(shot.normal(pixels, look.noise).clip(0, 255).astype(np.uint8))


def _background(look: Look, rng: np.random.Generator) -> Image.Image:
    image = Image.new("RGB", (WIDTH, HEIGHT), look.wall)
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, int(rng.integers(50, 100)), WIDTH, HEIGHT), look.floor)
    for _ in range(look.clutter):
        x, y, width, height = rng.integers((-10, -10, 4, 6), (WIDTH, 90, 22, 45)).tolist()
        colour = (np.add(look.wall, _colour(rng)) // 2).tolist()
        pen.rectangle((x, y, x + width, y + height), tuple(colour))
    return image


def _person(pen: ImageDraw.ImageDraw, who: np.random.Generator, shot: np.random.Generator) -> None:
    skin, hair = SKINS[who.integers(len(SKINS))], HAIRS[who.integers(len(HAIRS))]
    top, trim, trousers, shoes, bag = (_colour(who) for _ in range(5))
    half, sleeve, hem = who.uniform(9, 14), who.choice((42, 64)), who.choice((92, 116, 116))
    pattern, carries = who.integers(4), who.random() < 0.4
    centre, scale, stride = shot.uniform(26, 38), shot.uniform(0.86, 1.02), shot.uniform(0, 7)

    def at(*points: float) -> list[float]:
        xs, ys = np.reshape(points, (-1, 2)).T
        return list(
            np.stack([centre + scale * xs, 64 + scale * (ys - 64)], axis=1).ravel().tolist()
        )

    for side in (-1, 1):
        hip, foot, arm = side * half / 2, side * (half / 2 + stride), side * (half + 2)
        pen.line(at(hip, 68, foot, 118), skin, 6)
        pen.line(at(hip, 68, hip + (foot - hip) * (hem - 68) / 50, hem), trousers, int(half * 0.85))
        pen.ellipse(at(foot - 5, 116, foot + 5, 123), shoes)
        pen.line(at(arm, 30, arm, 70), skin, 4)
        pen.line(at(arm, 27, arm, sleeve), top, 6)
    pen.rectangle(at(-half, 25, half, 70), top)
    marks: list[list[tuple[float, ...]]] = [
        [],
        [(-half, y, half, y + 3) for y in range(31, 68, 9)],
        [(-3, 25, 3, 70)],
        [(-6, 36, 6, 50)],
    ]
    for mark in marks[pattern]:
        pen.rectangle(at(*mark), trim)
    if carries:
        pen.rectangle(at(half - 2, 56, half + 9, 76), bag)
    pen.ellipse(at(-7, 7, 7, 25), skin)
    pen.chord(at(-8, 5, 8, 23), 180, 360, hair)
