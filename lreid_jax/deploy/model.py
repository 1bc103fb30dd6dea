"""A model: one method, its pinned pretrained weights and the sites it has learned."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from lreid_jax import files, progress, settings
from lreid_jax.data.checks import Report
from lreid_jax.data.images import Images
from lreid_jax.data.sampling import seeded_sample
from lreid_jax.data.site import Site
from lreid_jax.data.splitting import pooled
from lreid_jax.deploy import store
from lreid_jax.deploy.embeddings import Space
from lreid_jax.errors import LreidError, some, unknown_name
from lreid_jax.evaluation.scores import Scores, centre_cameras, score_site
from lreid_jax.methods import method_class
from lreid_jax.methods.base import Encoder, LearnedSite, Mixture, Route, Task
from lreid_jax.methods.image_stage import IMAGE_STAGE
from lreid_jax.models.weights import RANDOM, Network, Pin, Weights, load_weights
from lreid_jax.training.loop import Trainer
from lreid_jax.training.step import TOTAL

FIXED_SETTINGS = ("method", "height", "width", "stride")
# These describe one run or one call, so a model does not pass them on to the next.
CALL_SETTINGS = (
    "domains",
    "unseen",
    "subset.",
    "validation_people",
    "skip_unreadable",
    "camera_rule",
    "evaluate",
    *settings.TEST_ONLY,
)
CURVE_POINTS = 100


class Model:
    """The model in `folder`, which need not exist before its first site is learned."""

    def __init__(self, folder: Path, config: ConfigDict) -> None:
        self.folder, self.config = folder, config
        self.manifest = store.read_manifest(folder)
        method = method_class(config.method)
        if self.manifest:
            fixed = (*FIXED_SETTINGS, *method.fixed_settings)
            stored = {
                key: value for key, value in self.manifest.settings.items() if key.startswith(fixed)
            }
            if conflicts := settings.differences(stored, settings.flatten(config)):
                raise LreidError(
                    f"the model in {folder} was made with other settings ({'; '.join(conflicts)}); "
                    "leave them out or start a new model"
                )
        self._merged: tuple[object, Encoder] | None = None
        # No bound method: that cycle would keep a dropped model's weights in memory.
        load = functools.partial(_load_weights, folder, config, self.manifest)
        self.method = method(config, functools.cache(load))

    @classmethod
    def open(
        cls, folder: "str | Path | Model", overrides: Mapping[str, Any] | None = None
    ) -> "Model":
        """An existing model, under the settings it was created with."""
        if isinstance(folder, Model):
            if not overrides:
                return folder
            return cls(folder.folder, settings.override(folder.config, overrides))
        manifest = store.read_manifest(Path(folder))
        if manifest is None:
            inside = Path(folder) / "model"
            hint = f"did you mean {inside}?" if inside.is_dir() else "`lreid learn` creates one"
            raise LreidError(f"there is no model in {folder}; {hint}")
        chosen = settings.NOT_COARSE | manifest.settings | dict(overrides or {})
        return cls(Path(folder), settings.load_config("default", chosen))

    @property
    def records(self) -> tuple[store.SiteRecord, ...]:
        return self.manifest.sites if self.manifest else ()

    @property
    def sites(self) -> list[str]:
        return [record.name for record in self.records]

    @functools.cached_property
    def learned(self) -> list[LearnedSite]:
        return [
            LearnedSite(
                record.name,
                record.mixture,
                functools.partial(store.read_arrays, self.folder, record),
            )
            for record in self.records
        ]

    def record(self, site: str) -> store.SiteRecord:
        if site not in self.sites:
            raise unknown_name("site", site, self.sites)
        return self.records[self.sites.index(site)]

    def prepare(self) -> None:
        """Raises whatever would otherwise stop training later."""
        if self.config.batch_size % jax.device_count():
            raise LreidError(
                f"batch_size {self.config.batch_size} is the total over {jax.device_count()} "
                "devices, which do not divide it; choose a multiple"
            )
        self.method.prepare()

    def learn(
        self, name: str, checked: Sequence[Report], trainer: Trainer, run_people: Sequence[int] = ()
    ) -> None:
        """Adds one site, or the pool of several. The folder changes only once it is learned."""
        sites = [report.site for report in checked]
        site = (pooled(name, sites) if len(sites) > 1 else sites[0]).replace(name=name)
        people = run_people or [site.classes]
        lesson = self.method.learn(
            Task(site, self.learned, trainer, self.config.seed, people, len(sites))
        )
        content, digest = store.pack(lesson.arrays)
        in_effect = settings.in_effect(self.config)
        used = {k: v for k, v in in_effect.items() if not k.startswith(CALL_SETTINGS)}
        facts = {
            "settings": used,
            "benchmarks": [site.benchmark for site in sites if site.benchmark],
            "fingerprints": [report.fingerprint for report in checked],
            "people": site.classes,
            "images": len(site.train),
            "steps": {stage: len(curves[TOTAL]) for stage, curves in lesson.curves.items()},
            "first_loss": lesson.curves[IMAGE_STAGE][TOTAL][0],
            "curves": {
                stage: {name: _thinned(values) for name, values in curves.items()}
                for stage, curves in lesson.curves.items()
            },
        }
        record = store.SiteRecord(name, digest, lesson.mixture, list(lesson.twins), facts)
        earlier = self.records
        if self.method.one_network:
            earlier = tuple(dataclasses.replace(other, sha256=digest) for other in earlier)
        weights = {x.setting: self.method.weights(x) for x in self.method.networks}
        # The first site's settings stay, so that no later call changes how it is embedded.
        lasting = self.manifest.settings if self.manifest else used
        after = store.Manifest(
            lasting | {setting: w.pin.source for setting, w in weights.items()},
            {setting: dataclasses.asdict(w.pin) for setting, w in weights.items()},
            (*earlier, record),
        )
        drawn = {w.pin.file: w.content for w in weights.values() if w.content}
        self.commit(after, drawn | {record.file: content})
        if lesson.twins:
            progress.say(
                f"warning: {name} is learned, but its images cannot be told from those of "
                f"{some(lesson.twins)}; commands that would have to choose will ask for --site."
            )

    def commit(self, after: store.Manifest, new_files: Mapping[str, bytes]) -> None:
        store.commit(self.folder, self.manifest, after, new_files)
        self.manifest = store.read_manifest(self.folder)
        vars(self).pop("learned", None)

    def forget(self, site: str) -> None:
        assert self.manifest is not None
        rest = tuple(
            dataclasses.replace(record, twins=[twin for twin in record.twins if twin != site])
            for record in self.records
            if record.name != site
        )
        self.commit(dataclasses.replace(self.manifest, sites=rest), {})

    def twins(self, site: str | None) -> list[str]:
        """The sites that recognition cannot tell from `site`."""
        earlier = self.record(site).twins if site else []
        return [*earlier, *(record.name for record in self.records if site in record.twins)]

    def nearest_route(self, images: Images) -> Route:
        if limit := self.config.test_probe:
            images = images.take(seeded_sample(len(images), limit, self.config.seed))
        return self.method.route(images, self.learned) if self.records else Route(None, {})

    def recognised_space(self, images: Images) -> Space:
        """The space for `images`, unless choosing it would be a guess."""
        route = self.nearest_route(images)
        if twins := self.twins(route.site):
            raise LreidError(
                f"these images fit the sites {some([route.site, *twins])}, which cannot be told "
                "apart; name one with --site"
            )
        return self.space(*route)

    def site_space(self, site: str) -> Space:
        return self.space(site, self.record(site).mixture)

    def named_space(self, site: str | None) -> Space | None:
        return None if site is None else self.site_space(site)

    def embed(self, images: Images, mixture: Mixture) -> Float[np.ndarray, "images dimensions"]:
        return self.method.embed(self._encoder(mixture), images)

    def _encoder(self, mixture: Mixture) -> Encoder:
        key = [(self.record(site).sha256, list(weights)) for site, weights in mixture.items()]
        if self._merged is None or self._merged[0] != key:
            self._merged = None  # Frees the old weights before the new ones are made.
            self._merged = key, self.method.encoder(mixture, self.learned)
        return self._merged[1]

    def score(self, site: Site, mixture: Mixture) -> Scores:
        def embed(images: Images) -> np.ndarray:
            return self.method.embed_for_scores(self._encoder(mixture), images, self.learned)

        config, embeddings = self.config, embed(site.test_images)
        if config.mirror:
            embeddings += embed(dataclasses.replace(site.test_images, mirrored=True))
        centred = config.centre_cameras and site.camera_codes is not None
        if centred:
            centre_cameras(site, embeddings)
        if config.mirror or centred:
            embeddings /= np.sqrt(np.vecdot(embeddings, embeddings) + 1e-12)[:, None]
        extras = {"mirrored": config.mirror, "cameras_centred": centred}
        return score_site(site, embeddings, config.camera_rule, config.rerank) | extras

    def preprocessing(self) -> dict[str, Any]:
        mean, std, resize = dataclasses.astuple(self.method.preprocessing)
        return {
            "height": self.config.height,
            "width": self.config.width,
            "channels": "RGB",
            "resize": f"Pillow {resize}, with antialiasing, to the full size without cropping",
            "scale": "divide by 255, subtract mean, divide by std",
            "mean": mean,
            "std": std,
        }

    def space(self, site: str | None, mixture: Mixture) -> Space:
        assert self.manifest is not None
        config, pixels = self.config, self.method.preprocessing
        description = {
            "method": config.method,
            "backbone": self.manifest.weights[self.method.networks[0].setting]["sha256"],
            "input": [config.height, config.width, config.stride, pixels.mean, pixels.std],
            "adapters": {
                self.record(name).sha256: list(weights) for name, weights in mixture.items()
            },
        }
        return Space(files.fingerprint(description), mixture, site)

    def require(self, space: Space, owner: object, site: str | None = None) -> Space:
        """Returns a stored `space` if this model can still embed into it, and `site` agrees."""
        if site is not None and site != space.site:
            whose = "an unknown site" if space.site is None else f"the site {space.site!r}"
            raise LreidError(f"{owner} belongs to {whose}, not to {site!r}; leave --site out")
        missing = [name for name in space.mixture if name not in self.sites]
        if missing or self.space(space.site, space.mixture).fingerprint != space.fingerprint:
            cause = f"has no site {missing[0]!r}" if missing else "has other weights"
            raise LreidError(
                f"{owner} holds vectors of space {space.fingerprint}, but the model in "
                f"{self.folder} {cause}, so its vectors cannot be compared with them; use the "
                "model that made them, or embed the images again"
            )
        return space


def _load_weights(
    folder: Path, config: ConfigDict, manifest: store.Manifest | None, network: Network
) -> Weights:
    source, pin = config[network.setting], None
    if manifest:
        pin = Pin(**manifest.weights[network.setting])
        if source != pin.source and RANDOM in (source, pin.source):
            raise LreidError(
                f"the model in {folder} has the {network.setting} {pin.source!r}, not "
                f"{source!r}; leave that setting out or start a new model"
            )
    return load_weights(network, source, pin, folder)


def _thinned(values: Sequence[float]) -> list[float]:
    pieces = np.array_split(np.array(values), min(CURVE_POINTS, len(values)))
    return [float(f"{piece.mean():.4g}") for piece in pieces]
