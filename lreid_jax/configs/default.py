"""For your own sites, at 256x128. `lreid learn` uses it, and every other config starts from it.

python -m lreid_jax.main --config default --workdir runs/mine --config.domains=shop.csv,depot/
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.method = "steady"
    config.seed = 0

    config.data_root = "."  # Where benchmarks are looked for.
    config.domains = ()  # In training order: benchmark names, paths, NAME=PATH or an order's name.
    config.unseen = ()
    config.subset = dict(
        train_people=0,  # Keep the smallest so many identities; 0 keeps all.
        test_people=0,
        only=(),  # The domains to cut; empty means all.
    )
    config.validation_people = 0  # Test on so many training people instead, for tuning.
    config.drawn_people = 48
    config.skip_unreadable = False
    config.cache_mib = 1024  # For decoded training images.

    config.backbone = "timm/vit_base_patch16_clip_224.openai"  # A Hub name, a folder or "random".
    config.inception = "timm/inception_v3.tv_in1k"
    config.resnet = "timm/resnet50.tv_in1k"
    config.height = 256
    config.width = 128
    config.stride = 16
    config.precision = "auto"

    config.batch_size = 32  # Over all devices.
    config.instances = 4  # Images of each person in a batch.
    config.epochs = 4
    config.epoch_steps = 0  # So many steps, with the people in turn; 0 is a pass over the images.
    config.min_steps = 300
    config.max_epochs = 30  # A small site stops here, short of `min_steps`; 0 means no limit.
    config.max_steps = 3000  # 0 means no limit.
    config.pad = 10  # Pixels added around an image before its random crop.
    config.checkpoint_seconds = 120.0

    config.evaluate = "every"  # After every domain; or then only the "seen" sets; or the "last".
    config.test_probe = 0  # So many test images choose the mixture; 0 leaves it to the method.
    config.camera_rule = True
    config.rerank = False
    config.mirror = False  # Add each test image's mirror image: twice the work.
    config.centre_cameras = False  # Subtract each camera's mean test embedding.
    config.unseen_splits = "all"  # Or "first", as the lifelong papers' code does.
    config.unseen_score = "averaged"  # Or "pooled" into one gallery.
    config.embed_batch_size = 32

    config.steady = dict(
        native_input=True,  # CLIP's own patch spacing and pixel scale, rather than CLIP-ReID's.
        lora=dict(rank=32, alpha=256.0, targets=("q", "k", "v", "output", "mlp")),
        augment=dict(flip=0.5, erase=0.0, colour=0.3),
        rate=2e-4,
        head_rate=2e-3,
        weight_decay=1e-4,
        schedule="cosine",
        warmup=20,
        drop_epochs=(30, 50),
        coarse=dict(share=0.8, height=128),  # The first steps, on images shrunk to this height.
        start="average",  # Of the earlier adapters; or "previous", or "pretrained".
        keep=0.8,  # The share of its way from that start that a new adapter keeps.
        whitening=0.1,  # From 0, none, towards 1, full.
        whitening_images=1024,
        halves=0.7,  # The weight of patch tokens in an unknown site's embedding.
        recognition=dict(block=3, statistics_images=1024, probe_images=128),
    )
    config.adalreid = dict(
        native_input=False,
        lora=dict(rank=64, alpha=256.0, targets=("q", "k", "v", "output")),
        prompts=dict(epochs=120, max_steps=300, batch_size=64, rate=3.5e-3),
        augment=dict(flip=0.5, erase=0.5, colour=0.0),
        triplet="directions",  # Or "raw", as published, which collapses at these rates.
        rate=5e-4,
        head_rate=2e-3,
        weight_decay=1e-4,
        schedule="cosine",  # Or "drops": tenfold at each of `drop_epochs`.
        warmup=40,  # In steps for "cosine", in epochs for "drops".
        drop_epochs=(30, 50),
        selector=dict(
            schedule="cosine",
            span=0.5,  # The paper's a.
            floor=0.1,  # Its b, and the temperature of the schedule "fixed".
            learned=False,
            image_size=299,
            statistics_images=2048,
            probe_images=512,
        ),
    )
    config.clipreid = dict(
        native_input=False,
        prompts=dict(epochs=120, max_steps=300, batch_size=64, rate=3.5e-3),
        augment=dict(flip=0.5, erase=0.5, colour=0.0),
        triplet="directions",
        rate=2e-5,
        head_rate=2e-3,
        weight_decay=1e-4,
        schedule="cosine",
        warmup=40,
        drop_epochs=(30, 50),
    )
    config.cnn = dict(  # For AKA and all its baselines.
        augment=dict(flip=0.5, erase=0.5, colour=0.0),
        rate=3.5e-4,
        head_rate=3.5e-4,
        weight_decay=5e-4,
        schedule="cosine",
        warmup=10,
        drop_epochs=(25, 35),
        restart=True,  # Or else `drop_epochs` count from the first site's first epoch.
        distillation=dict(weight=1.0, temperature=2.0),
    )
    config.aka = dict(
        form="code",  # The released code's graphs and losses, or the "paper"'s.
        vertices=64,
        plasticity=1.0,
        stability=5e-4,
        detach=True,  # No gradient flows from the graphs into the backbone.
        fused_scores=False,  # Score the fused features, which depend on their batch.
    )
    config.spd = dict(weight=3000.0)
    config.crl = dict(neighbours=200, relaxation=5e-3)
    return config
