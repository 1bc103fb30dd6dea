"""How AdalReID learns a site: CLIP-ReID's two stages, under the mixture that its probe gives."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from lreid_jax.backbones import lora
from lreid_jax.backbones.pretrained import Pretrained
from lreid_jax.backbones.protocol import Backbone, Features
from lreid_jax.methods.adalreid import AdalReID, Selector
from lreid_jax.methods.adalreid.inference import (
    distances_to,
    mixture_of,
    selector_features,
    stored_statistics,
    temperatures,
)
from lreid_jax.methods.adapters import ThroughAdapter, each, folded, stored_adapter
from lreid_jax.methods.clipreid.objectives import Forward, ImageObjective, new_heads
from lreid_jax.methods.clipreid.prompts import describe_people
from lreid_jax.selection import wasserstein
from lreid_jax.selection.wasserstein import Gaussian
from lreid_jax.store.model_folder import Revision
from lreid_jax.training.image_stage import IMAGE_STAGE, augmentation, image_stage
from lreid_jax.training.task import NEW, Lesson, Task

PROBE_SHARE = 0.15


@dataclasses.dataclass(frozen=True)
class ThroughLearnedMixture:
    """The temperatures train too, so earlier adapters cannot be folded in."""

    backbone: Backbone

    def __call__(self, params: PyTree, frozen: PyTree, images: Array) -> Features:
        by_block = frozen["temperatures"] * jnp.exp(params["temperature"])
        mixture = frozen["scale"] * wasserstein.mixture_weights(frozen["distances"], by_block)
        adapters = lora.stack([*frozen["earlier"], params["adapter"]])
        return self.backbone.features(frozen["tower"], images, adapters, mixture)


def learn(
    method: AdalReID, pretrained: Pretrained, task: Task, earlier: Sequence[Revision]
) -> Lesson:
    selector, shape, backbone = method.selector, method.lora, pretrained.transformer
    statistics, probe = _described(selector, pretrained, task)
    distances = distances_to(probe, [*each(stored_statistics, earlier), statistics])
    hashes = [*(revision.sha256 for revision in earlier), NEW]
    by_block, scheduled = (temperatures(selector, pretrained, x) for x in (earlier, []))
    mixture = mixture_of(hashes, distances, by_block)
    so_far = mixture_of(hashes[:-1], distances[:-1], by_block)
    frozen, curves = describe_people(
        method.prompts,
        method.weight_decay,
        pretrained,
        task,
        lambda: folded(pretrained, shape, earlier, so_far),
    )

    params: dict[str, PyTree] = {
        "adapter": lora.new_adapter(
            pretrained.params, shape.targets, shape.rank, task.rng("adapter")
        ),
        "heads": new_heads(pretrained.params, task.data.classes, task.slots, task.rng("heads")),
    }
    forward: Forward = ThroughAdapter(backbone)
    frozen["weights"], to_fold = shape.scale * np.array(mixture[NEW], np.float32), mixture
    if selector.learned:
        forward, to_fold = ThroughLearnedMixture(backbone), {}
        params["temperature"] = np.zeros(backbone.blocks, np.float32)
        frozen |= {
            "earlier": each(stored_adapter, earlier),
            "distances": distances,
            "temperatures": scheduled,
            "scale": np.float32(shape.scale),
        }
    augment = augmentation(method, backbone, task.settings.pad)
    stage = image_stage(
        task,
        method,
        ImageObjective(forward, augment, method.triplet == "directions"),
        params,
        lambda: frozen | {"tower": folded(pretrained, shape, earlier, to_fold)},
    )
    params, _, curves[IMAGE_STAGE] = task.trainer.train(stage)

    arrays = lora.to_arrays(params["adapter"])
    arrays |= {f"statistics.{name}": np.asarray(x) for name, x in statistics._asdict().items()}
    if selector.learned:
        arrays["temperatures"] = scheduled * np.exp(params["temperature"])
        mixture = mixture_of(hashes, distances, arrays["temperatures"])
    return Lesson(arrays, mixture, curves)


def _described(selector: Selector, pretrained: Pretrained, task: Task) -> tuple[Gaussian, Gaussian]:
    """The site's statistics to store, and a probe of other images of it. All still train."""
    rows = task.rng("probe").permutation(task.data.train)
    cut = max(1, round(PROBE_SHARE * len(rows)))
    stored = rows[cut:][: selector.statistics_images or None]
    probe = rows[:cut][: selector.probe_images or None]
    features = selector_features(selector, pretrained, task.data.images.take([*stored, *probe]))
    fitted, probed = np.split(features, [len(stored)])
    return wasserstein.fit_gaussian(fitted), wasserstein.probe_gaussian(probed)
