"""CLIP-ReID (Li et al., 2023) on each site in turn, with nothing to hold off forgetting."""

from collections.abc import Sequence

from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

from lreid_jax.methods.base import Encoder, LearnedSite, Lesson, Mixture, Task
from lreid_jax.methods.image_stage import IMAGE_STAGE, image_stage
from lreid_jax.methods.on_clip import clip_reid_head
from lreid_jax.methods.one_network import OneNetwork, network_lesson, stored_network
from lreid_jax.methods.prompts import PromptedMethod
from lreid_jax.models.precision import cast_kernels
from lreid_jax.training import clip_reid


class ClipReID(OneNetwork, PromptedMethod):
    fixed_settings = ("clipreid.native_input",)

    def learn(self, task: Task) -> Lesson:
        tower, learned = self.clip.image_tower, task.learned
        so_far = learned[-1].mixture if learned else {}
        people, curves = self.describe_people(task, so_far)
        start = flatten_dict(self.tower_params(so_far, learned, "float32"), sep=".")
        params = {
            "backbone": {name: x for name, x in start.items() if not name.endswith("bias")},
            "biases": {name: x for name, x in start.items() if name.endswith("bias")},
            "heads": clip_reid.new_heads(tower, task.site.classes, task.slots, task.rng("heads")),
        }
        objective = clip_reid.WholeTowerObjective(
            tower, self.augmentation, self.own.triplet == "directions"
        )
        trained = task.trainer.train(image_stage(self, task, objective, params, lambda: people))
        network = unflatten_dict(trained.params["backbone"] | trained.params["biases"], sep=".")
        return network_lesson(task, network, curves | {IMAGE_STAGE: trained.curves})

    def tower_params(
        self, mixture: Mixture, learned: Sequence[LearnedSite], dtype: str | None = None
    ) -> PyTree:
        params = stored_network(learned) if mixture else self.clip.image_params
        return cast_kernels(params, dtype or self.clip.dtype)

    def encoder(
        self, mixture: Mixture, learned: Sequence[LearnedSite], dtype: str | None = None
    ) -> Encoder:
        params = self.tower_params(mixture, learned, "float32")
        tower = cast_kernels(params, dtype or self.clip.dtype)
        return self.encoder_of(tower, clip_reid_head(params), dtype)
