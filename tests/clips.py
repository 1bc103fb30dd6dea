"""Both of CLIP's towers from one set of weights, each read on first use."""

import functools

from lreid_jax.backbones.clip_text import read_text_tower
from lreid_jax.backbones.protocol import InputForm
from lreid_jax.backbones.vit_weights import read_transformer


class Clip:
    def __init__(self, weights, size, *form):
        self.weights, self.size = weights, size
        self.image_tower, self.image_params = read_transformer(weights, InputForm(size, *form))

    @functools.cached_property
    def _text(self):
        return read_text_tower(self.weights, self.image_tower.dtype)

    text_tower = property(lambda self: self._text[0])
    text_params = property(lambda self: self._text[1])


def at_three_depths(features):
    return features.tokens[-1][:, 0], features.pooled, features.projected
