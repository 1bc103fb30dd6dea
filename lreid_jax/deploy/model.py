"""A model: one method, its pinned pretrained weights and the sites it has learned."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from lreid_jax import files, settings
from lreid_jax.data.checks import Report
from lreid_jax.data.images import Images
from lreid_jax.deploy import store
from lreid_jax.errors import LreidError, unknown_name
from lreid_jax.methods import method_class
from lreid_jax.methods.adapters import IMAGE_STAGE
from lreid_jax.methods.base import LearnedSite, Mixture, Route
from lreid_jax.models.clip import PIXEL_MEAN, PIXEL_STD
from lreid_jax.models.weights import RANDOM, Network, Pin, Weights, load_weights
from lreid_jax.training.loop import Trainer

FIXED_SETTINGS = ("method", "height", "width", "stride")
# These describe one run or one call, so a model does not pass them on to the next.
CALL_SETTINGS = ("domains", "unseen", "subset.", "validation_people", "skip_unreadable", "camera_rule", "rerank", "evaluate")
LOSS_POINTS = 100


class Space(NamedTuple):
    """Vectors can be compared only if their spaces' fingerprints are equal."""

    fingerprint: str
    mixture: Mixture


class Model:
    """The model in `folder`, which need not exist before its first site is learned."""

    def __init__(self, folder: Path, config: ConfigDict) -> None:
        self.folder, self.config = folder, config
        self.manifest = store.read_manifest(folder)
        method = method_class(config.method)
        if self.manifest:
            fixed = (*FIXED_SETTINGS, *(f"{config.method}.{name}" for name in method.fixed_settings))
            stored = {key: value for key, value in self.manifest.settings.items() if key.startswith(fixed)}
            if conflicts := settings.differences(stored, settings.flatten(config)):
                raise LreidError(
                    f"the model in {folder} was made with other settings ({'; '.join(conflicts)}); "
                    "leave them out or start a new model"
                )
        self._weights: dict[str, Weights] = {}
        self.method = method(config, self._load_weights)

    @classmethod
    def open(cls, folder: str | Path, overrides: Mapping[str, Any] | None = None) -> "Model":
        """An existing model, under the settings it was last trained with."""
        manifest = store.read_manifest(Path(folder))
        if manifest is None:
            inside = Path(folder) / "model"
            hint = f"did you mean {inside}?" if inside.is_dir() else "`lreid learn` creates one"
            raise LreidError(f"there is no model in {folder}; {hint}")
        return cls(Path(folder), settings.override(settings.load_config("default", manifest.settings), overrides or {}))

    @property
    def records(self) -> tuple[store.SiteRecord, ...]:
        return self.manifest.sites if self.manifest else ()

    @property
    def sites(self) -> list[str]:
        return [record.name for record in self.records]

    @property
    def learned(self) -> list[LearnedSite]:
        return [
            LearnedSite(record.name, record.mixture, functools.partial(store.read_arrays, self.folder, record))
            for record in self.records
        ]

    def record(self, site: str) -> store.SiteRecord:
        if site not in self.sites:
            raise unknown_name("site", site, self.sites)
        return self.records[self.sites.index(site)]

    def prepare(self) -> None:
        """Raises whatever would otherwise stop training later."""
        if self.config.batch_size % jax.local_device_count():
            raise LreidError(
                f"batch_size {self.config.batch_size} is the total over {jax.local_device_count()} "
                "devices, which do not divide it; choose a multiple"
            )
        self.method.prepare()

    def learn(self, checked: Report, trainer: Trainer, most_people: int = 0) -> None:
        """Adds a site. The folder changes only once it is learned."""
        site = checked.site
        lesson = self.method.learn(site, self.learned, trainer, max(most_people, site.classes))
        content, digest = store.pack(lesson.arrays)
        facts = {
            "benchmark": site.benchmark,
            "fingerprint": checked.fingerprint,
            "people": site.classes,
            "images": len(site.train),
            "steps": {stage: len(losses) for stage, losses in lesson.losses.items()},
            "first_loss": float(lesson.losses[IMAGE_STAGE][0]),
            "losses": {stage: _curve(losses) for stage, losses in lesson.losses.items()},
        }
        record = store.SiteRecord(site.name, digest, lesson.mixture, facts)
        weights = {network.setting: self._load_weights(network) for network in self.method.networks}
        kept = {k: v for k, v in settings.in_effect(self.config).items() if not k.startswith(CALL_SETTINGS)}
        after = store.Manifest(
            kept | {setting: w.pin.source for setting, w in weights.items()},
            {setting: dataclasses.asdict(w.pin) for setting, w in weights.items()},
            (*self.records, record),
        )
        drawn = {w.pin.file: w.content for w in weights.values() if w.content}
        self.commit(after, drawn | {record.file: content})

    def commit(self, after: store.Manifest, new_files: Mapping[str, bytes]) -> None:
        store.commit(self.folder, self.manifest, after, new_files)
        self.manifest = store.read_manifest(self.folder)

    def route(self, images: Images, site: str | None = None) -> Route:
        """The mixture for `images`, or the named site's own."""
        if site is not None:
            return Route(site, self.record(site).mixture)
        return self.method.route(images, self.learned) if self.records else Route(None, {})

    def embed(self, images: Images, mixture: Mixture) -> Float[np.ndarray, "images dimensions"]:
        return self.method.embedder(mixture, self.learned)(images)

    def preprocessing(self) -> dict[str, Any]:
        return {
            "height": self.config.height,
            "width": self.config.width,
            "channels": "RGB",
            "resize": "Pillow bilinear, with antialiasing, to the full size without cropping",
            "scale": "divide by 255, subtract mean, divide by std",
            "mean": PIXEL_MEAN,
            "std": PIXEL_STD,
        }

    def space(self, mixture: Mixture) -> Space:
        assert self.manifest is not None
        config = self.config
        description = {
            "method": config.method,
            "backbone": self.manifest.weights["backbone"]["sha256"],
            "input": [config.height, config.width, config.stride, PIXEL_MEAN, PIXEL_STD],
            "adapters": {self.record(site).sha256: list(weights) for site, weights in mixture.items()},
        }
        return Space(files.fingerprint(description), mixture)

    def require(self, space: Space, owner: object) -> Mixture:
        """The mixture that gives vectors in a stored `space`, if this model still can."""
        missing = [site for site in space.mixture if site not in self.sites]
        if missing or self.space(space.mixture).fingerprint != space.fingerprint:
            cause = f"has no site {missing[0]!r}" if missing else "has other weights"
            raise LreidError(
                f"{owner} holds vectors of space {space.fingerprint}, but the model in {self.folder} "
                f"{cause}, so its vectors cannot be compared with them; use the model that made "
                "them, or embed the images again"
            )
        return space.mixture

    def _load_weights(self, network: Network) -> Weights:
        if network.setting not in self._weights:
            source, pin = self.config[network.setting], None
            if self.manifest:
                pin = Pin(**self.manifest.weights[network.setting])
                if source != pin.source and RANDOM in (source, pin.source):
                    raise LreidError(
                        f"the model in {self.folder} has the {network.setting} {pin.source!r}, not "
                        f"{source!r}; leave that setting out or start a new model"
                    )
            self._weights[network.setting] = load_weights(network, source, pin, self.folder)
        return self._weights[network.setting]


def _curve(losses: np.ndarray) -> list[float]:
    return [round(float(piece.mean()), 4) for piece in np.array_split(losses, min(LOSS_POINTS, len(losses)))]
