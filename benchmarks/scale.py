"""Time and memory at full scale, on random data. One case per process, on Linux.

python benchmarks/scale.py rank|rerank|gallery|site|host [--images N]
python benchmarks/scale.py sites --model MODEL --images-from IMAGES
"""

import argparse
import contextlib
import dataclasses
import io
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors.numpy
from PIL import Image
from speed.cases import query_and_gallery, unit_vectors

import lreid_jax
from lreid_jax.allocator import reuse_freed_memory
from lreid_jax.backbones.vit_weights import draw_clip
from lreid_jax.data.crops import Crops
from lreid_jax.data.drawn import drawn_dataset
from lreid_jax.data.loading import TrainingPixels
from lreid_jax.evaluation.ranking import Labels, cosine_distances, rank
from lreid_jax.evaluation.reranking import reranked_distances
from lreid_jax.inference.search import nearest_entries
from lreid_jax.runtime import devices
from lreid_jax.store import gallery, model_folder
from lreid_jax.store.embeddings import Space
from lreid_jax.store.entries import Entry

MSMT17_QUERIES, ROUNDS = 11_659, 5
rng = np.random.default_rng(0)


def own_memory() -> float:
    """Resident GiB that no mapped file backs."""
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) / 2**20


@contextlib.contextmanager
def measured(label: str) -> Iterator[None]:
    before, peak, done, start = own_memory(), [0.0], threading.Event(), time.perf_counter()

    def watch() -> None:
        while not done.wait(0.005):
            peak[0] = max(peak[0], own_memory())

    threading.Thread(target=watch, daemon=True).start()
    yield
    done.set()
    seconds = time.perf_counter() - start
    print(
        f"{label}: {seconds:.2f} s, peak {peak[0]:.2f} GiB, {peak[0] - before:.2f} above the start"
    )


def msmt17_size(rerank: bool) -> None:
    query, gallery = query_and_gallery(MSMT17_QUERIES)
    labels = [Labels(split.people, split.cameras) for split in (query, gallery)]
    with measured("re-rank and score" if rerank else "score"):
        distances = reranked_distances if rerank else cosine_distances
        print(f"mAP {100 * rank(distances(query.vectors, gallery.vectors), *labels).mean_ap:.1f}")


def host_rate() -> None:
    """Training batches at 256x128 from one thread. Augmentation is part of the device's step."""
    drawn = drawn_dataset("drawn_street", 128).images
    files = {name: _as_jpeg(drawn.open(row)) for row, name in enumerate(drawn.names)}
    pixels = TrainingPixels(Crops(drawn.names, files.__getitem__), (256, 128), 1024)
    for label in ("decoding 128x64 JPEGs", "once cached"):
        start = time.process_time()
        for rows in np.array_split(rng.permutation(len(files)), len(files) // 32):
            devices.shard(pixels[rows], len(rows))
        print(f"{label}: {len(files) / (time.process_time() - start):,.0f} images a second")


def _as_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.resize((64, 128)).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def large_gallery(folder: Path, entries: int) -> None:
    def add(place: Path, names: list[str]) -> float:
        new, vectors = [*map(Entry, names)], unit_vectors(rng, len(names), 768)
        start = time.perf_counter()
        with gallery.writing(place, Space("random", {}, None)) as writer:
            writer.add(new, vectors)
        return time.perf_counter() - start

    for size in (1000, entries):
        for start in range(0, size, 2**16):
            add(
                folder / str(size), [f"/door/{row:09d}.jpg" for row in range(size)[start:][: 2**16]]
            )
        seconds = [add(folder / str(size), [f"/till/{row}.jpg"]) for row in range(25)]
        print(f"adding one entry to {size:,}: {1000 * np.median(seconds):.1f} ms")
    for count in (1, 1, 1000):
        queries = unit_vectors(rng, count, 768)
        label = f"top 10 of {entries:,} entries for {count} queries"
        with measured(label), gallery.reading(folder / str(entries)) as stored:
            nearest_entries(stored, queries, 10)
    with measured("erasing one entry"):
        lreid_jax.unindex("/door/000000007.jpg", folder / str(entries))


def large_site(folder: Path, images: int) -> None:
    """A tiny network with large patches, so that full-size pixels cost little time."""
    reuse_freed_memory()
    for row in range(images):
        path = folder / "site" / f"{row // 20:06d}" / f"{row % 20}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (32, 16, 3), np.uint8)).save(path)
    print(f"{images:,} images are {images * 256 * 128 * 3 / 2**30:.1f} GiB of pixels at 256x128")
    safetensors.numpy.save_file(draw_clip(patch=64), folder / "model.safetensors")
    overrides = {"backbone": folder, "height": 256, "width": 128, "stride": 64}
    overrides |= {"min_steps": 1000, "max_steps": 1000}
    with measured("check and learn"):
        lreid_jax.learn(
            folder / "model", folder / "site", "large", config="tiny", overrides=overrides
        )
    with measured("embed"):
        lreid_jax.embed(folder / "model", folder / "site", out=folder / "all.npz")


def many_sites(folder: Path, source: Path, images: Path) -> None:
    """Opens a model, recognises `images` and embeds them, in turns with 1 site and with 50."""
    reuse_freed_memory()
    model = lreid_jax.Model.open(source)
    models = {"1 site": (1, True), "50 sites, known": (50, True), "50 sites, unknown": (50, False)}
    times: dict[str, list[float]] = {label: [] for label in models}
    for label, (count, known) in models.items():
        _write_copies(model, folder / label, count, known)
    for turn in range(ROUNDS + 1):
        for label in sorted(models, reverse=turn % 2 == 1):
            start = time.perf_counter()
            result = lreid_jax.embed(folder / label, images)
            times[label].append(time.perf_counter() - start)
            assert (result.space.site is not None) == models[label][1]
    for label, (_, *seconds) in times.items():
        ratios = np.divide(seconds, times["1 site"][1:])
        print(
            f"{label}: {np.median(seconds):.2f} s, {np.median(ratios):.3f} times one site's "
            f"({ratios.min():.2f} to {ratios.max():.2f})"
        )


def _write_copies(model: lreid_jax.Model, folder: Path, count: int, known: bool) -> None:
    """Of the first site, each with a look of its own, which fits any images or none."""
    first, revisions, contents = model.revision(model.sites[0]), [], {}
    arrays = first.read("")
    arrays["signature.limits"][1:] = 1e30 if known else 0
    for index in range(count):
        own = arrays | {"signature.mean": arrays["signature.mean"] + index}
        content, sha256 = model_folder.pack(own)
        file = model_folder.Blob(folder, model_folder.SITES, sha256)
        mixture, contents[file.path] = {sha256: first.mixture[first.sha256]}, content
        revisions.append(model_folder.Revision(str(index), file, mixture, (), first.facts, None))
    manifest = dataclasses.replace(model.manifest, revisions=tuple(revisions))
    model_folder.commit(folder, None, manifest, contents)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("case", choices=("rank", "rerank", "gallery", "site", "sites", "host"))
    parser.add_argument("--images", type=int)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--images-from", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if options.case == "gallery":
            large_gallery(Path(name), options.images or 1_000_000)
        elif options.case == "site":
            large_site(Path(name), options.images or 500_000)
        elif options.case == "sites":
            many_sites(Path(name), options.model, options.images_from)
        elif options.case == "host":
            host_rate()
        else:
            msmt17_size(rerank=options.case == "rerank")


if __name__ == "__main__":
    main()
