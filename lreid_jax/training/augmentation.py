"""The papers' augmentations and a change of colour, on the device.

Each image has its own seed, so how a batch is split between devices changes nothing.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8, UInt32

from lreid_jax.backbones.pixels import CLIP_REID, Preprocessing

SMALLEST_BOX, ERASE_ASPECT, ERASE_TRIES = 0.02, 0.3, 10


@dataclasses.dataclass(frozen=True)
class Augmentation:
    flip: float
    pad: int
    erase: float
    colour: float  # The most that saturation, contrast and brightness change by.
    preprocessing: Preprocessing = CLIP_REID
    largest_box: float = 1 / 3  # As a share of the image.
    fill: float | tuple[float, ...] | None = None  # Of an erased box, normalised; else noise.

    def __call__(
        self, pixels: UInt8[Array, "batch height width 3"], seeds: UInt32[Array, "batch"]
    ) -> Float[Array, "batch height width 3"]:
        """Returns normalised images."""
        return jax.vmap(self._augment)(pixels, seeds)

    def _augment(self, pixels: Array, seed: Array) -> Array:
        draw_key, noise_key = jax.random.split(jax.random.key(seed))
        # One call for all choices: each call to the generator adds to the compile time.
        draws = jax.random.uniform(draw_key, (6 + ERASE_TRIES, 2))
        (flip, erase), shift, place, boxes = draws[0], draws[1], draws[2], draws[6:]
        if self.colour:
            pixels = _recoloured(pixels, self.colour * (2 * draws[3:6].ravel() - 1))
        pixels = jnp.where(flip < self.flip, pixels[:, ::-1], pixels)
        padded = jnp.pad(pixels, ((self.pad, self.pad), (self.pad, self.pad), (0, 0)))
        top, left = (shift * (2 * self.pad + 1)).astype(jnp.int32)
        image = self.preprocessing.normalise(
            jax.lax.dynamic_slice(padded, (top, left, 0), pixels.shape)
        )
        erased = _box(image.shape[:2], self.largest_box, boxes, place) & (erase < self.erase)
        fill = jax.random.normal(noise_key, image.shape) if self.fill is None else self.fill
        return jnp.where(erased[..., None], jnp.asarray(fill), image)


def _recoloured(pixels: Array, changes: Array) -> Array:
    """As another camera might see it. The white balance moves least: hue tells people apart."""
    (saturation, contrast, brightness), balance = 1 + changes[:3], 1 + changes[3:] / 4
    grey = pixels.mean(axis=-1, keepdims=True)
    image = grey + saturation * (pixels - grey)
    image = grey.mean() + contrast * (image - grey.mean())
    return jnp.clip(image * brightness * balance, 0, 255)


def _box(shape: tuple[int, ...], largest: float, tries: Array, place: Array) -> Array:
    """A mask of the first tried box that fits, or an empty one."""
    height, width = shape
    area = height * width * (SMALLEST_BOX + tries[:, 0] * (largest - SMALLEST_BOX))
    aspect = ERASE_ASPECT ** (2 * tries[:, 1] - 1)
    sizes = jnp.round(jnp.sqrt(jnp.stack([area * aspect, area / aspect], axis=1)))
    fits = (sizes < jnp.array(shape)).all(axis=1)
    size = sizes[fits.argmax()] * fits.any()
    start = jnp.floor(place * (jnp.array(shape) - size + 1))
    rows, columns = jnp.arange(height) - start[0], jnp.arange(width) - start[1]
    return ((rows >= 0) & (rows < size[0]))[:, None] & (columns >= 0) & (columns < size[1])
