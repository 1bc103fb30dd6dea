"""A model: one method, its pinned pretrained weights and the sites that it has learned."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from lreid_jax.backbones.pretrained import Pretrained
from lreid_jax.data.crops import Crops
from lreid_jax.data.sampling import seeded_sample
from lreid_jax.inference.encoder import Encoder
from lreid_jax.inference.routing import Route
from lreid_jax.model import spaces
from lreid_jax.runtime import files
from lreid_jax.runtime.errors import LreidError, Superseded, some, unknown_name
from lreid_jax.selection.recognition import SURE_IMAGES
from lreid_jax.settings.checked import Settings, differences, implied
from lreid_jax.store import model_folder
from lreid_jax.store.embeddings import Space
from lreid_jax.store.model_folder import MANIFEST, Manifest, Mixture, Revision

P = ParamSpec("P")
T = TypeVar("T")
ATTEMPTS = 20


def retried(call: Callable[P, T]) -> Callable[P, T]:
    """Starts a reader's call again if a writer removes a file that it was about to read."""

    @functools.wraps(call)
    def attempts(*arguments: P.args, **options: P.kwargs) -> T:
        for _ in range(ATTEMPTS - 1):
            try:
                return call(*arguments, **options)
            except Superseded:
                pass
        return call(*arguments, **options)

    return attempts


class Model:
    """The model in `folder`, which need not exist before its first site is learned.

    It keeps its weights loaded, follows what other processes learn and remove, and may be shared
    between threads.
    """

    def __init__(self, folder: Path, settings: Settings) -> None:
        self.folder, self.settings, self.method = folder, settings, settings.learner
        self._lock = threading.RLock()
        self._kept: dict[str, tuple[Hashable, Any]] = {}
        self._pins: dict[str, str] = {}
        manifest = self.manifest
        self.pretrained = Pretrained(settings, manifest.weights if manifest else {}, folder)

    @classmethod
    def open(
        cls, folder: "files.PathLike | Model", overrides: Mapping[str, Any] | None = None
    ) -> "Model":
        """An existing model, under the settings that it was created with."""
        if isinstance(folder, Model):
            return cls(folder.folder, folder.settings.changed(overrides)) if overrides else folder
        path = files.local(folder, "the model")
        if (manifest := model_folder.read_manifest(path)) is None:
            raise LreidError(f"there is no model in {folder}; `lreid learn` creates one")
        stored = implied(manifest.settings["method"]) | manifest.settings
        return cls(path, Settings.of(stored | dict(overrides or {})))

    def _newest_of(self, kind: str, key: Hashable, make: Callable[[], T]) -> T:
        """Keeps one thing of each kind, and frees the old one before the new one is made."""
        with self._lock:
            if kind not in self._kept or self._kept[kind][0] != key:
                self._kept.pop(kind, None)
                self._kept[kind] = key, make()
            made: T = self._kept[kind][1]
            return made

    @property
    def manifest(self) -> Manifest | None:
        """As it is on disk now."""
        path = self.folder / MANIFEST
        return self._newest_of("manifest", path.is_file() and path.read_bytes(), self._read)

    def _read(self) -> Manifest | None:
        if (manifest := model_folder.read_manifest(self.folder)) is None:
            return None
        stored = implied(manifest.settings["method"]) | manifest.settings
        if conflicts := differences(stored, self.settings.fixed()):
            raise LreidError(
                f"the model in {self.folder} was made with other settings "
                f"({'; '.join(conflicts)}); leave them out or start a new model"
            )
        pins = {setting: pin.sha256 for setting, pin in manifest.weights.items()}
        if self._pins not in ({}, pins):
            raise LreidError(f"{self.folder} now holds another model; open it again")
        self._pins = pins
        return manifest

    @property
    def revisions(self) -> tuple[Revision, ...]:
        """Of all sites, oldest first."""
        return manifest.revisions if (manifest := self.manifest) else ()

    @property
    def newest(self) -> dict[str, Revision]:
        """What each site's name points at."""
        return manifest.newest if (manifest := self.manifest) else {}

    @property
    def sites(self) -> list[str]:
        return list(self.newest)

    def revision(self, site: str) -> Revision:
        if site not in (newest := self.newest):
            raise unknown_name("site", site, newest)
        return newest[site]

    def twins(self, site: str | None) -> list[str]:
        """The sites that recognition cannot tell from `site`."""
        newest = self.newest
        earlier = newest[site].twins if site in newest else ()
        return [*earlier, *(name for name, other in newest.items() if site in other.twins)]

    def route(self, crops: Crops) -> Route:
        """One mixture for all of `crops`, even if it is a guess."""
        if not (revisions := tuple(self.newest.values())):
            return Route(None, {})
        if limit := self.settings.test_probe:
            crops = crops.take(seeded_sample(len(crops), limit, self.settings.seed))
        key = tuple((revision.site, revision.sha256) for revision in revisions)
        make = functools.partial(self.method.router, self.pretrained, revisions)
        return self._newest_of("router", key, make)(crops)

    def sites_in(self, crops: Crops) -> tuple[str, ...]:
        """The sites that many of the crops surely come from."""
        can_tell = self.method.traits.is_sure_of_sites and len(crops) >= SURE_IMAGES
        return self.route(crops).present if can_tell else ()

    def recognised_space(self, crops: Crops) -> Space:
        """The space for `crops`, unless choosing it would be a guess."""
        site, mixture, present = self.route(crops)
        if any(other not in (present[0], *self.twins(present[0])) for other in present):
            raise LreidError(
                f"these images come from several sites ({some(present)}), and one call uses one "
                "space; give each site's images to a call of their own, or insist with --site"
            )
        if twins := self.twins(site):
            raise LreidError(
                f"these images fit the sites {some([site, *twins])}, which cannot be told apart; "
                "name one with --site"
            )
        return spaces.space_of(self.manifest, site, mixture)

    def named_space(self, site: str) -> Space:
        return spaces.space_of(self.manifest, site, self.revision(site).mixture)

    def stored_space(self, space: Space, owner: object, site: str | None = None) -> Space:
        """`space`, if this model can still embed into it and `site` agrees."""
        if site not in (None, space.site or spaces.UNKNOWN):
            whose = "an unknown site" if space.site is None else f"the site {space.site!r}"
            raise LreidError(
                f"{owner} belongs to {whose}, not to {site!r}; use another gallery, or embed into "
                f"this one's space with --site {space.site or spaces.UNKNOWN}"
            )
        return spaces.found_again(self.manifest, space, owner, self.folder)

    @retried
    def encoder(self, site: str) -> Encoder:
        """From crops to the vectors of a learned site."""
        return self.encoder_for(self.revision(site).mixture)

    def encoder_for(self, mixture: Mixture) -> Encoder:
        known = {revision.sha256: revision for revision in self.revisions}
        if not mixture.keys() <= known.keys():
            raise Superseded(f"another process changed {self.folder}; try again")

        def make() -> Encoder:
            encoder = self.method.encoder(
                self.pretrained, [*map(known.__getitem__, mixture)], mixture
            )
            return dataclasses.replace(encoder, batch_size=self.settings.embed_batch_size).merged()

        return self._newest_of("encoder", tuple((k, *x) for k, x in mixture.items()), make)
