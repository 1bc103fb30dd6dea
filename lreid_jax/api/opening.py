"""What the commands share that use a model on images."""

from lreid_jax.api import Overrides
from lreid_jax.data.benchmarks import family
from lreid_jax.data.catalog import ImagesLike, open_images
from lreid_jax.data.checks import readable_images
from lreid_jax.data.crops import Crops
from lreid_jax.model import protocol, spaces
from lreid_jax.model.model import Model
from lreid_jax.runtime.files import PathLike
from lreid_jax.settings.schema import Step
from lreid_jax.store.embeddings import Embeddings, Space

ModelLike = PathLike | Model
EMBEDDING = Step.LOAD | Step.DECODE | Step.EMBED
TESTING = EMBEDDING | Step.FIND | Step.CHECK | Step.SPLIT


def opened(model: ModelLike, overrides: Overrides, steps: Step, routes: bool = False) -> Model:
    """Refuses a setting that none of `steps` would read."""
    found = Model.open(model, overrides)
    found.settings.require_used(overrides, steps | Step.ROUTE if routes else steps)
    return found


def readable(model: Model, images: ImagesLike) -> Crops:
    return readable_images(open_images(images), model.settings.skip_unreadable)


def embedded(model: Model, crops: Crops, space: Space | None) -> Embeddings:
    """In `space`, or else in the one that is recognised."""
    space = space or model.recognised_space(crops)
    return Embeddings(crops.names, model.encoder_for(spaces.by_revision(space))(crops), space)


def held_out(model: Model, data: PathLike) -> protocol.Tested:
    """The checked test images of a dataset, without people whom the model was trained on."""
    settings, whole = model.settings, protocol.catalog_of(model.settings).open(data)
    revisions = model.revisions
    trained = {family(name) for revision in revisions for name in revision.facts["benchmarks"]}
    # A benchmark's other splits test on the people whom its first one trains on.
    first = settings.unseen_splits == "first" or family(whole.benchmark or "") in trained
    protocol.mention_idle_subset([whole.name], settings)
    records = [revision.people.read() for revision in revisions if revision.people]
    return protocol.for_testing(protocol.cut(whole, settings, first), whole, settings, records)
