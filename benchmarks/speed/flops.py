"""The floating-point operations that our matrix products need for each image of a case."""

from speed.cases import HEIGHT, WIDTH

TOKENS, IMAGE_WIDTH, TEXT_WIDTH, BLOCKS, RANK = 1 + HEIGHT * WIDTH // 16**2, 768, 512, 12, 64
OWN_PROMPT_TOKENS = 7
RESNET_MULTIPLY_ADDS = 4.05e9  # At 256x128, with a last stride of 1.

SQUARE = 2 * TOKENS * IMAGE_WIDTH**2  # One square layer on all tokens; so are the patches.
BLOCK = 12 * SQUARE + 4 * TOKENS**2 * IMAGE_WIDTH
# The last block needs keys and values of all tokens, but the rest only for the class token.
IMAGE_TOWER = SQUARE + (BLOCKS - 1) * BLOCK + 2 * SQUARE
ADAPTER = BLOCKS * 4 * 2 * SQUARE * RANK / IMAGE_WIDTH

# A frozen layer costs one product backward, and a trained one two.
OPERATIONS = {
    "embed": IMAGE_TOWER,
    "train_step": 2 * IMAGE_TOWER + 3 * ADAPTER,
    "prompt_step": 2 * (BLOCKS - 1) * OWN_PROMPT_TOKENS * 24 * TEXT_WIDTH**2,
    "select": SQUARE + 3 * BLOCK - 4 * SQUARE,  # The last layer runs on the mean token alone.
    "aka_step": (3 + 1) * 2 * RESNET_MULTIPLY_ADDS,
}
