"""A lifelong run: for each domain, learn it, store it and evaluate."""

import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from lreid_jax import files, progress, settings
from lreid_jax.data.site import Site
from lreid_jax.deploy.model import Model
from lreid_jax.errors import LreidError
from lreid_jax.evaluation.lifelong import lifelong_metrics
from lreid_jax.evaluation.scores import Scores, mean_scores
from lreid_jax.protocol import Protocol, load_protocol
from lreid_jax.reporting.page import report_page
from lreid_jax.training.loop import Trainer

FORMAT = 1
OUTPUTS = ("model", "checkpoints", "results.json", "report.html")
PACKAGES = ("lreid_jax", "jax", "flax", "optax", "orbax-checkpoint", "numpy", "pillow")

Results = dict[str, Any]


def run(config: ConfigDict, workdir: str | Path) -> Results:
    """Runs or resumes `config` in `workdir`, and returns what `results.json` holds."""
    workdir, config = Path(workdir), settings.override(config, {})
    record = {"format": FORMAT, "settings": settings.in_effect(config)}
    _refuse_other_run(workdir, record)
    protocol = load_protocol(config)
    record["data"] = {
        report.site.name: report.summary() for report in (*protocol.domains, *protocol.unseen)
    }
    with files.locked(workdir):
        stored = _refuse_other_run(workdir, record)
        if stored and (workdir / "results.json").exists():
            return files.read_versioned_json(workdir / "results.json", FORMAT)
        model = Model(workdir / "model", config)
        model.prepare()
        return _Run(workdir, model, protocol, stored or record | {"steps": []}).finish()


def _refuse_other_run(workdir: Path, record: Results) -> Results | None:
    """Returns the progress of this same run, if `workdir` holds any."""
    if not (workdir / "run.json").exists():
        if taken := [name for name in OUTPUTS if (workdir / name).exists()]:
            raise LreidError(
                f"{workdir} already holds {taken[0]}, but no run; choose another --workdir"
            )
        return None
    stored = files.read_versioned_json(workdir / "run.json", FORMAT)
    changes = settings.differences(stored["settings"], record["settings"])
    changes = changes or settings.differences(_fingerprints(stored), _fingerprints(record))
    if changes:
        raise LreidError(
            f"{workdir} holds another run ({'; '.join(changes)}); repeat that one or choose "
            "another --workdir"
        )
    return stored


def _fingerprints(record: Results) -> dict[str, str]:
    return {f"the data of {name}": x["fingerprint"] for name, x in record.get("data", {}).items()}


class _Run:
    def __init__(self, workdir: Path, model: Model, protocol: Protocol, record: Results) -> None:
        self.workdir, self.model, self.record, self.config = workdir, model, record, model.config
        self.reports = protocol.domains
        self.domains = [report.site for report in protocol.domains]
        self.unseen = [report.site for report in protocol.unseen]

    def finish(self) -> Results:
        model, record = self.model, self.record
        self._refuse_changed_model()
        if any(site.protocol.startswith("drawn") for site in self.domains):
            progress.say(
                "These pedestrians are drawn: their scores say nothing about real cameras."
            )
        resumed_from = sum(sum(site.facts["steps"].values()) for site in model.records)
        if len(model.sites) < len(self.domains):
            resumed_from += self._trainer(len(model.sites)).saved_steps()
        if resumed_from:
            progress.say(f"Resuming from step {resumed_from}.")
        self._save()
        if "pretrained" not in record:
            record["pretrained"] = self._scores(
                [*self.domains, *self.unseen] if self.config.evaluate == "every" else []
            )
            self._save()
        for index in range(len(record["steps"]), len(self.domains)):
            site, trainer = self.domains[index], self._trainer(index)
            if index == len(model.sites):
                progress.say(
                    f"Learning {site.name} ({index + 1} of {len(self.domains)}): "
                    f"{site.classes:,} people, {len(site.train):,} images."
                )
                model.learn(
                    self.reports[index], trainer, max(site.classes for site in self.domains)
                )
            shutil.rmtree(trainer.folder, ignore_errors=True)
            record["steps"].append(self._evaluate(index))
            self._save()
        results = self._results(resumed_from)
        files.write_bytes(self.workdir / "report.html", report_page(results).encode())
        files.write_json(self.workdir / "results.json", results)
        return results

    def _refuse_changed_model(self) -> None:
        learned, done = self.model.sites, len(self.record["steps"])
        names = [site.name for site in self.domains]
        if learned not in (names[:done], names[: done + 1]):
            raise LreidError(
                f"{self.model.folder} was changed outside this run; choose another --workdir"
            )

    def _trainer(self, index: int) -> Trainer:
        folder = self.workdir / "checkpoints" / f"domain_{index + 1}"
        return Trainer(self.domains[index].name, folder, self.config.checkpoint_seconds)

    def _save(self) -> None:
        files.write_json(self.workdir / "run.json", self.record)

    def _evaluate(self, index: int) -> Results:
        seen, ahead = self.domains[: index + 1], self.domains[index + 1 : index + 2]
        step = {"domain": seen[-1].name, "scores": {}, "next": {}}
        if self.config.evaluate == "every" or not ahead:
            scores = self._scores([*seen, *self.unseen, *ahead])
            step["next"] = {site.name: scores.pop(site.name) for site in ahead if site.splits}
            step["scores"] = scores
        return step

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
            "devices": jax.device_count(),
            "first_loss": self.model.records[0].facts["first_loss"],
            "resumed_from": resumed_from,
            "versions": {package: metadata.version(package) for package in PACKAGES},
        }
