"""Recognition, false accepts and ablations of a `steady` model, on real test images.

    python benchmarks/deployment.py recognition|cameras|false_accepts|ablation RUN/model DATA

The model is that of a run of `--config small`.
"""

import argparse
import collections
import dataclasses
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from lreid_jax.allocator import reuse_freed_memory
from lreid_jax.data.dataset import Dataset, Split
from lreid_jax.data.sampling import seeded_sample
from lreid_jax.evaluation.scores import centre_cameras, score_dataset
from lreid_jax.experiments.reporting.tables import aligned
from lreid_jax.inference import calibration
from lreid_jax.methods.steady.inference import looks, stored_signature
from lreid_jax.model import changes
from lreid_jax.model.model import Model
from lreid_jax.model.protocol import Protocol, catalog_of, checked, load_protocol
from lreid_jax.selection.recognition import Recogniser
from lreid_jax.settings.loading import load_settings
from lreid_jax.training.loop import Trainer

PROBES = 1000
PROBE_SIZES = (1, 2, 8, 32, 128)
rng = np.random.default_rng(0)


def recognition_table(model: Model, sites: list[Dataset]) -> None:
    """Right is the site itself, or "unknown" for one that was not learned."""
    method: Any = model.method
    recogniser = Recogniser([stored_signature(site) for site in model.newest.values()])
    rows = [["% right (% another site), of", *(f"{size} image(s)" for size in PROBE_SIZES), "all"]]
    for site in sites:
        crops = site.test_images.take(seeded_sample(len(site.test), PROBES))
        features = looks(method, model.pretrained, crops)
        right = model.sites.index(site.name) if site.name in model.sites else None
        rows.append([site.name])
        for size in PROBE_SIZES:
            drawn = [
                features[rng.choice(len(features), size, replace=False)] for _ in range(PROBES // 4)
            ]
            probes = (
                features[: len(features) // size * size].reshape(-1, size, features.shape[1])
                if size <= 2
                else drawn
            )
            answers = [recogniser.recognise(probe) for probe in probes]
            wrong = np.mean([answer not in (right, None) for answer in answers])
            rows[-1].append(f"{100 * answers.count(right) / len(answers):.1f} ({100 * wrong:.1f})")
        route = model.route(site.test_images)
        rows[-1].append(f"{route.site} (surely {', '.join(route.present) or 'none'})")
    print(aligned(rows))


def market_as_two_sites(market: Dataset) -> None:
    """Recognition needs no trained adapter, so each site gets one step."""
    early = np.isin(np.array(market.cameras), ("1", "2", "3"))
    halves = [
        market.replace(
            name=name,
            train=market.train[mask[market.train]],
            splits=(Split(*(rows[mask[rows]] for rows in market.splits[0])),),
        )
        for name, mask in (("cameras 1-3", early), ("cameras 4-6", ~early))
    ]
    with tempfile.TemporaryDirectory() as folder:
        config = load_settings("small").changed({"max_steps": 1, "steady.whitening_images": 32})
        fresh = Model(Path(folder) / "model", config)
        for site in halves:
            changes.learn(
                fresh,
                site.name,
                [checked(site, config)],
                Trainer(site.name, Path(folder) / site.name, 60),
            )
        recognition_table(fresh, halves)
        print("twins:", fresh.twins(halves[0].name))


def false_accepts(model: Model, market: Dataset) -> None:
    """Market's test people are dealt into calibration people, gallery people and strangers."""
    people = np.unique(market.people[market.splits[0].query])
    rows = market.test[np.isin(market.people[market.test], people)]
    rows = rows[seeded_sample(len(rows), 8000)]
    vectors = model.encoder(market.name)(market.images.take(rows))
    who, rates, sizes = market.people[rows], (0.1, 0.01), (30, 100, 450)
    found = np.zeros((len(rates), len(sizes), 3, 20))
    for deal in range(found.shape[-1]):
        tuning, strangers, enrolled = np.split(rng.permutation(people), [150, 300])
        for i, rate in enumerate(rates):
            table = calibration.calibrate(
                vectors[np.isin(who, tuning)], who[np.isin(who, tuning)], rate
            )
            for j, size in enumerate(sizes):
                inside = np.isin(who, enrolled[:size])
                asked = inside & np.isin(rows, market.splits[0].query)
                gallery = inside & ~asked
                threshold = calibration.threshold_at(table, gallery.sum())
                false = (vectors[np.isin(who, strangers)] @ vectors[gallery].T).max(
                    axis=1
                ) >= threshold
                scores = vectors[asked] @ vectors[gallery].T
                true = (scores.max(axis=1) >= threshold) & (
                    who[gallery][scores.argmax(axis=1)] == who[asked]
                )
                found[i, j, :, deal] = gallery.sum(), 100 * false.mean(), 100 * true.mean()
    lines = [
        ["asked %", "gallery images", "false accepts %", "sd over deals", "rightly accepted %"]
    ]
    for rate, by_size in zip(rates, found, strict=True):
        for images, false, true in by_size:
            lines.append(
                [
                    f"{100 * rate:g}",
                    f"{images.mean():.0f}",
                    *(f"{x:.1f}" for x in (false.mean(), false.std(), true.mean())),
                ]
            )
    print(aligned(lines))


def ablation(model: Model, protocol: Protocol) -> None:
    """The parts and extras that need no other training, from one model."""
    table: dict[str, list[float]] = collections.defaultdict(list)
    sites = [report.data for report in (*protocol.domains, *protocol.unseen)]
    for site in sites:
        images, route = site.test_images, model.route(site.test_images)
        encoder = model.encoder_for(route.mixture)
        vectors, whitening = encoder(images), encoder.params["projection"]
        centred = vectors.copy()
        centre_cameras(site, centred)
        mirrored = encoder(dataclasses.replace(images, mirrored=True))
        token = vectors[:, : len(whitening)]  # Only an unknown site's vector has more.
        newest = vectors if route.site else model.encoder(model.sites[-1])(images)
        variants = {
            "steady": vectors,
            "halves=0": token,
            "and whitening=0": token @ np.linalg.inv(whitening).T,
            "halves=0, newest adapter for unknown sites": newest,
            "mirror=true": vectors + mirrored,
            "centre_cameras=true": centred,
        }
        for name, x in variants.items():
            table[name].append(score_dataset(site, x / np.linalg.norm(x, axis=1)[:, None])["mAP"])
    seen, rows = len(protocol.domains), [["mAP", *(site.name for site in sites), "seen", "unseen"]]
    for name, scores in table.items():
        means = statistics.fmean(scores[:seen]), statistics.fmean(scores[seen:])
        rows.append([name, *(f"{score:.1f}" for score in (*scores, *means))])
    print(aligned(rows))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("case", choices=("recognition", "cameras", "false_accepts", "ablation"))
    parser.add_argument("model")
    parser.add_argument("data_root")
    options = parser.parse_args()
    reuse_freed_memory()
    model, config = (
        Model.open(options.model),
        load_settings("small").changed({"data_root": options.data_root}),
    )
    if options.case == "false_accepts":
        false_accepts(model, catalog_of(config).open("market1501"))
        return
    protocol = load_protocol(config)
    if options.case == "recognition":
        recognition_table(model, [report.data for report in (*protocol.domains, *protocol.unseen)])
    elif options.case == "cameras":
        market_as_two_sites(protocol.domains[0].data)
    else:
        ablation(model, protocol)


if __name__ == "__main__":
    main()
