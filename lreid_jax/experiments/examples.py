"""Some test queries of a finished run with their nearest gallery images, for its report."""

from pathlib import Path

import numpy as np
from PIL import Image

from lreid_jax.data.crops import encode_png
from lreid_jax.data.dataset import Dataset
from lreid_jax.data.sampling import seeded_sample
from lreid_jax.experiments.reporting.page import Examples, Picture
from lreid_jax.experiments.reporting.tables import Results
from lreid_jax.inference.picture import SIZE
from lreid_jax.model.model import Model
from lreid_jax.model.protocol import load_protocol
from lreid_jax.runtime.errors import LreidError
from lreid_jax.settings.checked import Settings
from lreid_jax.store.model_folder import Mixture

MATCHES_SHOWN = 10


def ranked_examples(folder: Path, settings: Settings, run: Results, queries: int) -> Examples:
    """By plain cosine, without mirror images or re-ranking."""
    model, scores = Model(folder, settings), run["steps"][-1]["scores"]
    if model.sites != [step["domain"] for step in run["steps"]]:
        raise LreidError(f"{folder} is not the model that this run left; leave --matches out")
    protocol = load_protocol(settings)
    tested = [report for report in (*protocol.domains, *protocol.unseen) if report.data.splits]
    for report in tested:
        if report.fingerprint != run["data"].get(report.data.name, {}).get("fingerprint"):
            raise LreidError(f"{report.data.name} is not the data of this run; check data_root")
    return {
        data.name: _ranked(model, data, scores[data.name]["mixture"], queries)
        for data in (report.data for report in tested)
    }


def _ranked(model: Model, data: Dataset, mixture: Mixture, queries: int) -> list[list[Picture]]:
    def picture(row: int, verdict: str) -> Picture:
        return Picture(
            encode_png(data.images.pixels(row, SIZE, Image.Resampling.BILINEAR)), verdict
        )

    asked, gallery = data.splits[0]
    asked = asked[seeded_sample(len(asked), queries)]
    encoder = model.encoder_for({model.revision(site).sha256: x for site, x in mixture.items()})
    vectors = encoder(data.images.take([*asked, *gallery]))
    lines = []
    for query, vector in zip(asked, vectors, strict=False):
        ranked = gallery[np.argsort(-vectors[len(asked) :].dot(vector), kind="stable")]
        right = data.people[ranked] == data.people[query]
        if model.settings.camera_rule and data.camera_codes is not None:
            counted = ~(right & (data.camera_codes[ranked] == data.camera_codes[query]))
            ranked, right = ranked[counted], right[counted]
        verdicts = ["right" if same else "wrong" for same in right[:MATCHES_SHOWN]]
        lines.append([picture(query, "query"), *map(picture, ranked, verdicts)])
    return lines
