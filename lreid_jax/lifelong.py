"""A lifelong run: for each domain, learn it, store it and evaluate."""

import contextlib
import shutil
import time
from importlib import metadata
from pathlib import Path

import jax
from ml_collections import ConfigDict

from lreid_jax import files, hosts, progress, results, settings, workspace
from lreid_jax.data.site import Site
from lreid_jax.deploy.model import Model
from lreid_jax.errors import LreidError
from lreid_jax.evaluation.lifelong import lifelong_metrics
from lreid_jax.evaluation.scores import Scores, mean_scores
from lreid_jax.protocol import Protocol, load_protocol
from lreid_jax.reporting.scalars import Scalars
from lreid_jax.reporting.tables import Results
from lreid_jax.results import FORMAT, RECORD
from lreid_jax.training.checkpoints import Curves
from lreid_jax.training.loop import Trainer
from lreid_jax.workspace import Workspace

JOINT = "joint"
PACKAGES = ("lreid_jax", "jax", "flax", "optax", "orbax-checkpoint", "numpy", "pillow")


def run(config: ConfigDict, workdir: str | Path, trained: str | Path | None = None) -> Results:
    """Runs or resumes `config` in `workdir`, and returns what `results.json` holds.

    `trained` is a finished run that differs only in test settings. Its model is then scored.
    """
    config = settings.override(config, {})
    record: Results = {"format": FORMAT, "settings": settings.in_effect(config)}
    with workspace.opened(workdir) as space, contextlib.ExitStack() as stack:
        _refuse_other_run(space, record)
        protocol = load_protocol(config)
        record["data"] = {
            report.site.name: report.summary() for report in (*protocol.domains, *protocol.unseen)
        }
        stack.enter_context(files.locked(space.folder))
        stored = _refuse_other_run(space, record)
        _require_same_on_all_hosts(space, record, stored)
        if stored and (space.folder / results.FILE).exists():
            return results.read(space.folder)
        home = stack.enter_context(workspace.opened(trained)) if trained else space
        model = Model(home.folder / "model", config)
        model.prepare()
        record |= {"steps": [], "seconds": {"wall": 0.0, "processor": 0.0}}
        started = _Run(space, model, protocol, record | (stored or {}))
        return started.score_again() if trained else started.finish()


def _refuse_other_run(space: Workspace, record: Results) -> Results | None:
    """Returns the progress of this same run, if the folder holds any."""
    if not (space.folder / RECORD).exists():
        if taken := [name for name in workspace.OUTPUTS if (space.folder / name).exists()]:
            raise LreidError(
                f"{space.place} already holds {taken[0]}, but no run; choose another --workdir"
            )
        return None
    stored = files.read_versioned_json(space.folder / RECORD, FORMAT)
    changes = settings.differences(*(settings.NOT_COARSE | x["settings"] for x in (stored, record)))
    changes = changes or settings.differences(_fingerprints(stored), _fingerprints(record))
    if changes:
        raise LreidError(
            f"{space.place} holds another run ({'; '.join(changes)}); repeat that one or choose "
            "another --workdir"
        )
    return stored


def _require_same_on_all_hosts(space: Workspace, record: Results, stored: Results | None) -> None:
    """This also holds the writer back until the others have their copies."""
    if not hosts.all_agree(files.fingerprint([record["settings"], _fingerprints(record), stored])):
        raise LreidError(
            f"the hosts differ in their settings, their data or what they see in {space.place}; "
            "give all the same command, and a --workdir on a shared disk or in a bucket"
        )


def _fingerprints(record: Results) -> dict[str, str]:
    return {f"the data of {name}": x["fingerprint"] for name, x in record.get("data", {}).items()}


class _Run:
    def __init__(self, space: Workspace, model: Model, protocol: Protocol, record: Results) -> None:
        self.space, self.model, self.record, self.config = space, model, record, model.config
        self.workdir, self.scalars = space.folder, Scalars()
        self.domains = [report.site for report in protocol.domains]
        self.unseen = [report.site for report in protocol.unseen]
        # What is learned at each step, by name.
        self.lessons = {report.site.name: [report] for report in protocol.domains}
        if model.method.joint:
            self.lessons = {JOINT: protocol.domains}
        self.names = list(self.lessons)

    def finish(self) -> Results:
        model, record = self.model, self.record
        self._refuse_changed_model()
        if any(site.protocol.startswith("drawn") for site in self.domains):
            progress.say(
                "These pedestrians are drawn: their scores say nothing about real cameras."
            )
        resumed_from = sum(sum(site.facts["steps"].values()) for site in model.records)
        if len(model.sites) < len(self.names):
            resumed_from += self._trainer(len(model.sites)).saved_steps()
        if resumed_from:
            progress.say(f"Resuming from step {resumed_from}.")
        self._save()
        if "pretrained" not in record:
            record["pretrained"] = self._scores(
                [*self.domains, *self.unseen] if self.config.evaluate == "every" else []
            )
            self._save()
        for index in range(len(record["steps"]), len(self.names)):
            if index == len(model.sites):
                self._learn(index)
            shutil.rmtree(self._trainer(index).folder, ignore_errors=True)
            record["steps"].append(self._evaluate(index))
            self._save()
        return self._conclude(resumed_from)

    def score_again(self) -> Results:
        """Only the last step, since a model keeps no earlier state of itself."""
        self._save()
        self.record["pretrained"] = {}
        self.record["steps"] = [{"domain": name, "scores": {}, "next": {}} for name in self.names]
        self.record["steps"][-1] = self._evaluate(len(self.names) - 1)
        return self._conclude(0)

    def _learn(self, index: int) -> None:
        name = self.names[index]
        sites = [report.site for report in self.lessons[name]]
        progress.say(
            f"Learning {name} ({index + 1} of {len(self.names)}): "
            f"{sum(site.classes for site in sites):,} people, "
            f"{sum(len(site.train) for site in sites):,} images."
        )
        run_people = [sum(r.site.classes for r in reports) for reports in self.lessons.values()]
        wall, processor = time.monotonic(), time.process_time()
        self.model.learn(name, self.lessons[name], self._trainer(index), run_people)
        self.record["seconds"]["wall"] += time.monotonic() - wall
        self.record["seconds"]["processor"] += time.process_time() - processor
        self._save()

    def _refuse_changed_model(self) -> None:
        done = len(self.record["steps"])
        if self.model.sites not in (self.names[:done], self.names[: done + 1]):
            raise LreidError(
                f"{self.model.folder} was changed outside this run; choose another --workdir"
            )

    def _trainer(self, index: int) -> Trainer:
        domain = f"domain_{index + 1}"

        def on_save(stage: str, curves: Curves) -> None:
            self.scalars.write(self.workdir / "tensorboard" / domain / stage, curves)
            self.space.publish()

        folder = self.workdir / "checkpoints" / domain
        return Trainer(self.names[index], folder, self.config.checkpoint_seconds, on_save)

    def _save(self) -> None:
        files.write_json(self.workdir / RECORD, self.record)
        self.space.publish()

    def _evaluate(self, index: int) -> Results:
        step: Results = {"domain": self.names[index], "scores": {}, "next": {}}
        if index + 1 == len(self.names):
            step["scores"] = self._scores([*self.domains, *self.unseen])
        elif self.config.evaluate == "seen":
            step["scores"] = self._scores(self.domains[: index + 1])
        elif self.config.evaluate == "every":
            ahead = self.domains[index + 1]
            step["scores"] = self._scores([*self.domains[: index + 1], *self.unseen, ahead])
            if ahead.splits:
                step["next"] = {ahead.name: step["scores"].pop(ahead.name)}
        return step

    def _conclude(self, resumed_from: int) -> Results:
        results.write(self.workdir, self._results(resumed_from))
        self.space.publish()
        return results.read(self.workdir)

    def _scores(self, sites: list[Site]) -> dict[str, Scores]:
        scores = {}
        for site in sites:
            if site.splits:
                route = self.model.nearest_route(site.test_images)
                score = self.model.score(site, route.mixture)
                scores[site.name] = score | {"site": route.site, "mixture": route.mixture}
        if scores:
            after = f"After {self.model.sites[-1]}" if self.model.sites else "Pretrained"
            progress.say(
                f"{after}, mAP: "
                + ", ".join(f"{name} {x['mAP']:.1f}" for name, x in scores.items())
            )
        return scores

    def _results(self, resumed_from: int) -> Results:
        config, last = self.config, self.record["steps"][-1]["scores"]
        unseen = mean_scores([last[site.name] for site in self.unseen])
        if unseen:
            unseen |= {"kind": config.unseen_score, "sets": [site.name for site in self.unseen]}
        return self.record | {
            "method": config.method,
            "seen": mean_scores([last[site.name] for site in self.domains if site.splits]),
            "unseen": unseen,
            **lifelong_metrics(self.record["steps"], self.record["pretrained"]),
            "training": {
                site.name: {
                    stage: {"steps": site.facts["steps"][stage], "curves": curves}
                    for stage, curves in site.facts["curves"].items()
                }
                for site in self.model.records
            },
            "model_bytes": sum(
                (self.model.folder / file).stat().st_size
                for file in {site.file for site in self.model.records}
            ),
            "devices": jax.device_count(),
            "first_loss": self.model.records[0].facts["first_loss"],
            "resumed_from": resumed_from,
            "versions": {package: metadata.version(package) for package in PACKAGES},
        }
