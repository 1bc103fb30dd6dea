"""A space stands for all that changes an encoder's vectors by more than rounding."""

from pathlib import Path

from lreid_jax.runtime import files
from lreid_jax.runtime.errors import LreidError, Superseded
from lreid_jax.store.embeddings import Space
from lreid_jax.store.model_folder import Manifest, Mixture

UNKNOWN = "unknown"  # How users name the site of a space that has none.


def _fingerprint(manifest: Manifest, mixture: Mixture) -> str:
    settings, pixels = manifest.settings, manifest.preprocessing
    backbone = manifest.weights.get("backbone") or manifest.weights["resnet"]
    description = {
        "method": settings["method"],
        "backbone": backbone.sha256,
        "input": [*(settings[x] for x in ("height", "width", "stride")), pixels.mean, pixels.std],
        "adapters": {sha256: list(weights) for sha256, weights in mixture.items()},
    } | ({"architecture": backbone.architecture} if backbone.architecture else {})
    return files.fingerprint(description)


def space_of(manifest: Manifest | None, site: str | None, mixture: Mixture) -> Space:
    revisions = manifest.revisions if manifest else ()
    # Where sites share a file, it goes by the name of `site`, or else of the last of them.
    names = {x.sha256: x.site for x in sorted(revisions, key=lambda x: x.site == site)}
    if manifest is None or not mixture.keys() <= names.keys():
        raise Superseded("another process removed a site meanwhile; try again")
    by_name = {names[sha256]: weights for sha256, weights in mixture.items()}
    return Space(_fingerprint(manifest, mixture), by_name, site, list(mixture))


def by_revision(space: Space) -> Mixture:
    return dict(zip(space.revisions, space.mixture.values(), strict=True))


def found_again(manifest: Manifest | None, space: Space, owner: object, folder: Path) -> Space:
    """A stored space with the model's revisions for it."""
    revisions = manifest.revisions if manifest else ()
    oldest = {revision.site: revision.sha256 for revision in reversed(revisions)}
    missing = [name for name in space.mixture if name not in oldest]
    if manifest and not missing:
        # Format 1 has only the names, from when a site had one revision.
        space = space._replace(revisions=space.revisions or [oldest[x] for x in space.mixture])
        present = {*space.revisions} <= {revision.sha256 for revision in revisions}
        if present and _fingerprint(manifest, by_revision(space)) == space.fingerprint:
            return space
    cause = f"has no site {missing[0]!r}" if missing else "has other weights"
    raise LreidError(
        f"{owner} holds vectors of space {space.fingerprint}, but the model in {folder} {cause}, "
        "so its vectors cannot be compared with them; use the model that made them, or embed the "
        "images again"
    )
