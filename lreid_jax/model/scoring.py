"""A model's scores on a dataset."""

import dataclasses

import numpy as np

from lreid_jax.data.crops import Crops
from lreid_jax.data.dataset import Dataset
from lreid_jax.evaluation.scores import Scores, centre_cameras, score_dataset
from lreid_jax.model.model import Model
from lreid_jax.store.model_folder import Mixture


def score(model: Model, data: Dataset, mixture: Mixture) -> Scores:
    settings, encoder = model.settings, model.encoder_for(mixture)

    def embed(crops: Crops) -> np.ndarray:
        if own := getattr(model.method, "embed_for_scores", None):
            return np.asarray(own(encoder, crops, [*model.newest.values()], settings.batch_size))
        return encoder(crops)

    embeddings = embed(data.test_images)
    if settings.mirror:
        embeddings += embed(dataclasses.replace(data.test_images, mirrored=True))
    if centred := settings.centre_cameras and data.camera_codes is not None:
        centre_cameras(data, embeddings)
    if settings.mirror or centred:
        embeddings /= np.sqrt(np.vecdot(embeddings, embeddings) + 1e-12)[:, None]
    extras = {"mirrored": settings.mirror, "cameras_centred": centred}
    return score_dataset(data, embeddings, settings.camera_rule, settings.rerank) | extras
