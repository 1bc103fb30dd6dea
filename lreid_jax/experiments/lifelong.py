"""A lifelong run: for each domain, learn it, store it and evaluate."""

import contextlib
import shutil
import time
from importlib import metadata
from pathlib import Path

import jax

from lreid_jax.data.dataset import Dataset
from lreid_jax.evaluation.lifelong import lifelong_metrics
from lreid_jax.evaluation.scores import Scores, mean_scores
from lreid_jax.experiments import results, workspace
from lreid_jax.experiments.reporting.scalars import Scalars
from lreid_jax.experiments.reporting.tables import DRAWN_REMARK, Results, has_drawn_people
from lreid_jax.experiments.results import FORMAT, RECORD
from lreid_jax.experiments.workspace import WorkFolder
from lreid_jax.model import changes, scoring, spaces
from lreid_jax.model.model import Model
from lreid_jax.model.protocol import Protocol, load_protocol
from lreid_jax.runtime import files, hosts, progress, records
from lreid_jax.runtime.errors import LreidError
from lreid_jax.settings.checked import Settings, differences, implied
from lreid_jax.training.checkpoints import Curves
from lreid_jax.training.loop import Trainer

JOINT = "joint"
PACKAGES = ("lreid_jax", "jax", "flax", "optax", "orbax-checkpoint", "numpy", "pillow")


def run(settings: Settings, workdir: str | Path, trained: str | Path | None = None) -> Results:
    """Runs or resumes `settings` in `workdir`, and returns what `results.json` holds.

    `trained` is a finished run that differs only in test settings. Its model is then scored.
    """
    record: Results = {"format": FORMAT, "settings": settings.in_effect()}
    with workspace.opened(workdir) as work, contextlib.ExitStack() as stack:
        _refuse_other_run(work, record)
        protocol = load_protocol(settings)
        record["data"] = {
            report.data.name: report.summary() for report in (*protocol.domains, *protocol.unseen)
        }
        stack.enter_context(files.locked(work.folder, wait=False))
        stored = _refuse_other_run(work, record)
        _require_same_on_all_hosts(work, record, stored)
        if stored and (work.folder / results.FILE).exists():
            return results.read(work.folder)
        home = stack.enter_context(workspace.opened(trained)) if trained else work
        model = Model(home.folder / "model", settings)
        changes.prepare(model)
        record |= {"steps": [], "seconds": {"wall": 0.0, "processor": 0.0}}
        started = _Run(work, model, protocol, record | (stored or {}))
        return started.score_again() if trained else started.finish()


def _refuse_other_run(work: WorkFolder, record: Results) -> Results | None:
    """Returns the progress of this same run, if the folder holds any."""
    if not (work.folder / RECORD).exists():
        if taken := [name for name in workspace.OUTPUTS if (work.folder / name).exists()]:
            raise LreidError(
                f"{work.place} already holds {taken[0]}, but no run; choose another --workdir"
            )
        return None
    stored = records.read(work.folder / RECORD, FORMAT)
    stored.pop(results.CHECKSUM, None)
    with records.reading(work.folder / RECORD):
        left_out = implied(record["settings"]["method"])
        found = differences(*(left_out | x["settings"] for x in (stored, record)))
        found = found or differences(_fingerprints(stored), _fingerprints(record))
    if found:
        raise LreidError(
            f"{work.place} holds another run ({'; '.join(found)}); repeat that one or choose "
            "another --workdir"
        )
    return stored


def _require_same_on_all_hosts(work: WorkFolder, record: Results, stored: Results | None) -> None:
    """This also holds the writer back until the others have their copies."""
    if not hosts.all_agree(files.fingerprint([record["settings"], _fingerprints(record), stored])):
        raise LreidError(
            f"the hosts differ in their settings, their data or what they see in {work.place}; "
            "give all the same command, and a --workdir on a shared disk or in a bucket"
        )


def _fingerprints(record: Results) -> dict[str, str]:
    return {f"the data of {name}": x["fingerprint"] for name, x in record.get("data", {}).items()}


class _Run:
    def __init__(self, work: WorkFolder, model: Model, protocol: Protocol, record: Results) -> None:
        self.work, self.model, self.record = work, model, record
        self.settings = model.settings
        self.workdir, self.scalars = work.folder, Scalars()
        self.domains = [report.data for report in protocol.domains]
        self.unseen = [report.data for report in protocol.unseen]
        # What is learned at each step, by name.
        self.lessons = {report.data.name: [report] for report in protocol.domains}
        if model.method.traits.joint:
            self.lessons = {JOINT: protocol.domains}
        self.names = list(self.lessons)

    def finish(self) -> Results:
        model, record = self.model, self.record
        self._refuse_changed_model()
        if has_drawn_people(record):
            progress.say(DRAWN_REMARK)
        resumed_from = sum(sum(site.facts["steps"].values()) for site in model.newest.values())
        if len(model.sites) < len(self.names):
            resumed_from += self._trainer(len(model.sites)).saved_steps()
        if resumed_from:
            progress.say(f"Resuming from step {resumed_from}.")
        self._save()
        if "pretrained" not in record:
            record["pretrained"] = self._scores(
                [*self.domains, *self.unseen] if self.settings.evaluate == "every" else []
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
        datasets = [report.data for report in self.lessons[name]]
        progress.say(
            f"Learning {name} ({index + 1} of {len(self.names)}): "
            f"{sum(data.classes for data in datasets):,} people, "
            f"{sum(len(data.train) for data in datasets):,} images."
        )
        run_people = [sum(r.data.classes for r in reports) for reports in self.lessons.values()]
        wall, processor = time.monotonic(), time.process_time()
        changes.learn(self.model, name, self.lessons[name], self._trainer(index), run_people)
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
            self.work.publish()

        folder = self.workdir / "checkpoints" / domain
        return Trainer(self.names[index], folder, self.settings.checkpoint_seconds, on_save)

    def _save(self) -> None:
        records.write(self.workdir / RECORD, self.record)
        self.work.publish()

    def _evaluate(self, index: int) -> Results:
        step: Results = {"domain": self.names[index], "scores": {}, "next": {}}
        if index + 1 == len(self.names):
            step["scores"] = self._scores([*self.domains, *self.unseen])
        elif self.settings.evaluate == "seen":
            step["scores"] = self._scores(self.domains[: index + 1])
        elif self.settings.evaluate == "every":
            ahead = self.domains[index + 1]
            step["scores"] = self._scores([*self.domains[: index + 1], *self.unseen, ahead])
            if ahead.splits:
                step["next"] = {ahead.name: step["scores"].pop(ahead.name)}
        return step

    def _conclude(self, resumed_from: int) -> Results:
        results.write(self.workdir, self.record, self._results(resumed_from))
        self.work.publish()
        return results.read(self.workdir)

    def _scores(self, datasets: list[Dataset]) -> dict[str, Scores]:
        scores, manifest = {}, self.model.manifest
        for data in datasets:
            if data.splits:
                site, mixture, _ = self.model.route(data.test_images)
                named = spaces.space_of(manifest, site, mixture).mixture if mixture else {}
                score = scoring.score(self.model, data, mixture)
                scores[data.name] = score | {"site": site, "mixture": named}
        if scores:
            after = f"After {self.model.sites[-1]}" if self.model.sites else "Before training"
            progress.say(
                f"{after}, mAP: "
                + ", ".join(f"{name} {x['mAP']:.1f}" for name, x in scores.items())
            )
        return scores

    def _results(self, resumed_from: int) -> Results:
        settings, last = self.settings, self.record["steps"][-1]["scores"]
        unseen = mean_scores([last[data.name] for data in self.unseen])
        newest = self.model.newest
        if unseen:
            unseen |= {"kind": settings.unseen_score, "sets": [data.name for data in self.unseen]}
        return self.record | {
            "method": settings.method,
            "seen": mean_scores([last[data.name] for data in self.domains if data.splits]),
            "unseen": unseen,
            **lifelong_metrics(self.record["steps"], self.record["pretrained"]),
            "training": {
                name: {
                    stage: {"steps": revision.facts["steps"][stage], "curves": curves}
                    for stage, curves in revision.facts["curves"].items()
                }
                for name, revision in newest.items()
            },
            "model_bytes": sum(x.stat().st_size for x in {x.file.path for x in newest.values()}),
            "devices": jax.device_count(),
            "first_loss": newest[self.names[0]].facts["first_loss"],
            "resumed_from": resumed_from,
            "versions": {package: metadata.version(package) for package in PACKAGES},
        }
