"""The settings that all methods share, with the values of the config `default`."""

import dataclasses
from typing import Annotated

from lreid_jax.settings.registry import METHODS
from lreid_jax.settings.schema import Rule, Scope, Step

MODEL, TRAINING, CALL = Scope
MAX_STEPS = 10**6

Side = Annotated[int, Rule(MODEL, low=1, high=2048)]
Steps = Annotated[int, Rule(high=MAX_STEPS)]
Epochs = Annotated[int, Rule(high=10**4)]
Names = Annotated[tuple[str, ...], Rule(CALL, Step.RUN, may_be_empty=True)]
# A name on the Hugging Face Hub, a folder, "random" or a registered backbone.
Source = Annotated[str, Rule(steps=Step.LOAD)]
ForScores = Annotated[bool, Rule(CALL, Step.SCORE)]


@dataclasses.dataclass(frozen=True)
class Subset:
    """Keeps the smallest so many identities; 0 keeps all."""

    train_people: Annotated[int, Rule(CALL)] = 0
    test_people: Annotated[int, Rule(CALL, Step.SPLIT)] = 0
    # The domains to cut; none means all.
    only: Annotated[tuple[str, ...], Rule(CALL, Step.TRAIN | Step.SPLIT, may_be_empty=True)] = ()


@dataclasses.dataclass(frozen=True)
class General:
    method: Annotated[str, Rule(MODEL, choices=METHODS.keys())] = "steady"
    seed: Annotated[int, Rule(steps=Step.TRAIN | Step.ROUTE, high=2**32 - 1)] = 0

    data_root: Annotated[str, Rule(CALL, Step.FIND, changes_results=False)] = "."
    domains: Names = ()  # In training order: benchmarks, paths, NAME=PATH or an order's name.
    unseen: Names = ()
    subset: Subset = Subset()
    # Test on so many training people instead, for tuning.
    validation_people: Annotated[int, Rule(CALL, Step.TRAIN | Step.SPLIT)] = 0
    drawn_people: Annotated[int, Rule(steps=Step.FIND | Step.DRAW, low=2, high=4096)] = 48
    skip_unreadable: Annotated[bool, Rule(CALL, Step.DECODE)] = False
    cache_mib: Annotated[int, Rule(CALL, changes_results=False)] = 1024  # For decoded images.

    backbone: Source = "timm/vit_base_patch16_clip_224.openai"
    inception: Source = "timm/inception_v3.tv_in1k"
    resnet: Source = "timm/resnet50.tv_in1k"
    height: Side = 256
    width: Side = 128
    stride: Side = 16  # Between patches, unless the patches themselves are smaller.
    precision: Annotated[
        str,
        Rule(steps=Step.TRAIN | Step.ROUTE | Step.EMBED, choices=("auto", "bfloat16", "float32")),
    ] = "auto"

    batch_size: Annotated[int, Rule(low=1, high=65536)] = 32  # Over all devices.
    instances: Annotated[int, Rule(low=2, high=4096)] = 4  # Images of each person in a batch.
    epochs: Epochs = 4
    epoch_steps: Steps = 0  # So many steps, with the people in turn; 0 is a pass over the images.
    min_steps: Steps = 300
    max_epochs: Annotated[int, Rule()] = 30  # A small site stops here, short of `min_steps`.
    max_steps: Annotated[int, Rule()] = 3000  # For both limits, 0 means none.
    pad: Annotated[int, Rule(high=512)] = 10  # Pixels added before the random crop.
    checkpoint_seconds: Annotated[float, Rule(CALL, changes_results=False)] = 120.0

    evaluate: Annotated[str, Rule(CALL, Step.RUN, choices=("every", "seen", "last"))] = "every"
    # So many test images choose the mixture; 0 leaves it to the method.
    test_probe: Annotated[int, Rule(CALL, Step.ROUTE)] = 0
    camera_rule: Annotated[bool, Rule(CALL, Step.CHECK)] = True
    rerank: ForScores = False
    mirror: ForScores = False  # Add each test image's mirror image, for twice the work.
    centre_cameras: ForScores = False  # Subtract each camera's mean test embedding.
    # The lifelong papers' code scores only the first.
    unseen_splits: Annotated[str, Rule(steps=Step.SPLIT, choices=("all", "first"))] = "all"
    unseen_score: Annotated[str, Rule(steps=Step.RUN, choices=("averaged", "pooled"))] = "averaged"
    embed_batch_size: Annotated[int, Rule(CALL, Step.EMBED, 1, 65536, changes_results=False)] = 32
