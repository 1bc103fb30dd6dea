"""Writes `b68b5ce.tar.xz`: what that release stored, and the answers that it gave.

Run it with that release installed, as `python write.py ARCHIVE`. The random pretrained weights
are left out, because the tests can draw them again and the models pin their hashes.
"""

import contextlib
import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import safetensors.numpy
from lreid_jax.models.clip_weights import draw_clip

import lreid_jax
from lreid_jax.training import checkpoints

HOME = Path("/tmp/released")  # Galleries of this release name their images by absolute path.
RUN = {"domains": "drawn_street,drawn_mall", "unseen": "drawn_station", "max_steps": 6}
METHODS = {
    "steady": {},
    "adalreid": {"adalreid.prompts.max_steps": 2},
    "aka": {},
    "clipreid": {"clipreid.prompts.epochs": 0, "backbone": "narrow"},
}


@contextlib.contextmanager
def interrupted(saves):
    save, calls = checkpoints.save, iter(range(1, 1000))

    def stopping(*arguments):
        save(*arguments)
        if next(calls) == saves:
            raise KeyboardInterrupt

    checkpoints.save = stopping
    with contextlib.suppress(KeyboardInterrupt):
        yield
    checkpoints.save = save


def main(archive):
    HOME.mkdir()
    os.chdir(HOME)
    lreid_jax.draw("d", overrides={"drawn_people": 12})
    Path("narrow").mkdir()
    safetensors.numpy.save_file(draw_clip(width=64), "narrow/open_clip_model.safetensors")
    answers, vectors = {}, {}
    for method, own in METHODS.items():
        lreid_jax.run(lreid_jax.load_config("tiny", RUN | own | {"method": method}), method)
        model = f"{method}/model"
        answers[method] = {
            "sites": lreid_jax.sites(model),
            "evaluate": lreid_jax.evaluate(model, "drawn_mall"),
            "report": lreid_jax.report(method),
        }
        for site in ("street", "station"):
            _, vectors[f"{method} {site}"], space = lreid_jax.embed(model, f"d/{site}/query")
            answers[method][site] = space._asdict()
    model = "steady/model"
    lreid_jax.embed(model, "d/station/query", out="station.npz")
    for part in ("gallery", "query"):
        lreid_jax.index(model, f"d/street/{part}", "gallery")
    answers["gallery"] = lreid_jax.calibrate(model, "d/street", "gallery", 0.1)
    answers["search"] = lreid_jax.search(model, "d/street/query", "gallery", top=3)

    every_step = {"checkpoint_seconds": 0}
    with interrupted(6 + 3):
        lreid_jax.run(lreid_jax.load_config("tiny", RUN | every_step), "stopped")
    with interrupted(3):
        lreid_jax.learn(model, "d/night", "night", overrides=every_step)
    shutil.copytree(model, "whole")
    lreid_jax.learn("whole", "d/night", "night")
    vectors["learned night"] = lreid_jax.embed("whole", "d/night/query", site="night").embeddings

    Path("answers.json").write_text(json.dumps(answers, indent=1))
    np.savez("vectors.npz", **vectors)
    for name in ("d", "narrow", "whole"):
        shutil.rmtree(name)
    for path in Path().glob("*/model/*.safetensors"):
        path.unlink()
    with tarfile.open(archive, "w:xz") as tar:
        tar.add(".")
    shutil.rmtree(HOME)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
