"""Some test queries of a finished run with their nearest gallery images, for its report."""

from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from lreid_jax.data.images import encode_png
from lreid_jax.data.sampling import seeded_sample
from lreid_jax.data.site import Site
from lreid_jax.deploy.model import Model
from lreid_jax.errors import LreidError
from lreid_jax.methods.base import Mixture
from lreid_jax.protocol import load_protocol
from lreid_jax.reporting.matches import SIZE
from lreid_jax.reporting.page import Examples, Picture
from lreid_jax.reporting.tables import Results

MATCHES_SHOWN = 10


def ranked_examples(folder: Path, config: ConfigDict, run: Results, queries: int) -> Examples:
    """By plain cosine, without mirror images or re-ranking."""
    model, scores = Model(folder, config), run["steps"][-1]["scores"]
    if model.sites != [step["domain"] for step in run["steps"]]:
        raise LreidError(f"{folder} is not the model that this run left; leave --matches out")
    protocol = load_protocol(config)
    tested = [report for report in (*protocol.domains, *protocol.unseen) if report.site.splits]
    for report in tested:
        if report.fingerprint != run["data"].get(report.site.name, {}).get("fingerprint"):
            raise LreidError(f"{report.site.name} is not the data of this run; check data_root")
    return {
        site.name: _ranked(model, site, scores[site.name]["mixture"], queries)
        for site in (report.site for report in tested)
    }


def _ranked(model: Model, site: Site, mixture: Mixture, queries: int) -> list[list[Picture]]:
    def picture(row: int, verdict: str) -> Picture:
        return Picture(
            encode_png(site.images.pixels(row, SIZE, Image.Resampling.BILINEAR)), verdict
        )

    asked, gallery = site.splits[0]
    asked = asked[seeded_sample(len(asked), queries)]
    vectors = model.embed(site.images.take([*asked, *gallery]), mixture)
    lines = []
    for query, vector in zip(asked, vectors, strict=False):
        ranked = gallery[np.argsort(-vectors[len(asked) :].dot(vector), kind="stable")]
        right = site.people[ranked] == site.people[query]
        if model.config.camera_rule and site.camera_codes is not None:
            counted = ~(right & (site.camera_codes[ranked] == site.camera_codes[query]))
            ranked, right = ranked[counted], right[counted]
        verdicts = ["right" if same else "wrong" for same in right[:MATCHES_SHOWN]]
        lines.append([picture(query, "query"), *map(picture, ranked, verdicts)])
    return lines
