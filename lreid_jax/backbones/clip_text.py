"""CLIP's text tower, for prompts with learned slots."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from lreid_jax.backbones.transformer import ALL, LAST, Block, BlockShape, Dense, Norm
from lreid_jax.backbones.vit_weights import TEXT_NAMES, Tower
from lreid_jax.backbones.weights import RANDOM, Weights
from lreid_jax.runtime.errors import LreidError, first_line

PROMPT = "A photo of a X X X X person."  # Between a start and an end token.
PROMPT_PREFIX, PROMPT_SLOTS, PROMPT_LENGTH = 5, 4, 12


class TextTower(nn.Module):
    width: int
    blocks: int
    shape: BlockShape
    projection: int
    dtype: str

    @nn.compact
    def __call__(
        self, slots: Float[Array, "people slots width"]
    ) -> Float[Array, "people projection"]:
        """Encodes the prompt with each person's `slots` in place of its Xs.

        The causal mask makes this equal to the prompt padded to 77 tokens, and lets everyone
        share one pass over the tokens before the slots.
        """
        init, shape = nn.initializers.normal(0.02), (PROMPT_LENGTH, self.width)
        template = self.param("template", init, shape)
        positions = self.param("positions", init, shape)
        suffix = jnp.repeat(template[None, PROMPT_PREFIX + PROMPT_SLOTS :], len(slots), axis=0)
        prefix = (template + positions)[None, :PROMPT_PREFIX]
        x = jnp.concatenate([slots, suffix], axis=1) + positions[PROMPT_PREFIX:]
        for index in range(self.blocks):
            block = Block(self.shape, self.dtype, causal=True, name=f"block_{index}")
            prefix, past = block(prefix, {}, ALL)
            x, _ = block(x, {}, LAST if index == self.blocks - 1 else ALL, past)
        final = Norm(self.shape.epsilon, name="last_norm")(x[:, 0])
        return Dense(self.projection, self.dtype, use_bias=False, name="project")(final)


def read_text_tower(weights: Weights, dtype: str) -> tuple[TextTower, PyTree]:
    tower = Tower(weights, TEXT_NAMES, "text_")
    params = tower.shared_params() | {
        "template": tower["tokens"][prompt_tokens(weights)],
        "positions": tower["positions"][:PROMPT_LENGTH],
    }
    projection, width = params["project"]["kernel"].shape
    return TextTower(width, tower.blocks, tower.block_shape(params), projection, dtype), params


def prompt_tokens(weights: Weights) -> list[int]:
    pin = weights.pin
    if pin.source == RANDOM:
        return list(range(PROMPT_LENGTH))
    from transformers import CLIPTokenizer

    way_out = "put CLIP's tokenizer.json beside the weights"
    try:
        tokenizer = CLIPTokenizer.from_pretrained(pin.source, revision=pin.revision or "main")
    except (OSError, ValueError) as error:
        raise LreidError(
            f"no tokenizer in {pin.source} ({first_line(error)}); {way_out}"
        ) from error
    tokens: list[int] = tokenizer(PROMPT)["input_ids"]
    # Without its files, transformers builds an empty tokenizer and raises nothing.
    if len(tokens) != PROMPT_LENGTH or tokenizer.unk_token_id in tokens[1:-1]:
        raise LreidError(f"{pin.source} holds no CLIP tokenizer; {way_out}")
    return tokens
