"""Datasets as TensorFlow Datasets, without TensorFlow: a few large files that suit a bucket.

Records hold the image files' own bytes, and the dataset's metadata holds the labels and splits,
so a prepared site gives exactly its folder's results.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from etils import epath

from lreid_jax.data.crops import Crops
from lreid_jax.data.dataset import Dataset, Split, as_rows
from lreid_jax.runtime import files, records
from lreid_jax.runtime.errors import Damaged, LreidError

FORMAT = 1
MARKER = "dataset_info.json"
SPLIT = "images"


def write_prepared(data: Dataset, folder: epath.Path) -> None:
    """Writes into `folder`, which must be new: a failure removes it."""
    import tensorflow_datasets as tfds

    used = sorted({*data.train.tolist(), *data.test.tolist()})
    position = {row: index for index, row in enumerate(used)}
    table = {
        "format": FORMAT,
        "name": data.name,
        "benchmark": data.benchmark,
        "protocol": data.protocol,
        "names": [data.images.names[row] for row in used],
        "identities": [data.identities[row] for row in used],
        "cameras": data.cameras and [data.cameras[row] for row in used],
        "train": [position[row] for row in data.train],
        "splits": [[[position[row] for row in rows] for rows in split] for split in data.splits],
    }

    class LreidSite(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
        VERSION = tfds.core.Version("1.0.0")

        def _info(self) -> Any:
            text = tfds.features.Text
            features = {
                "image": tfds.features.Tensor(shape=(None,), dtype=np.uint8, encoding="bytes"),
                "name": text(),
                "identity": text(),
                "camera": text(),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                description="Person crops. `image` holds the bytes of an image file.",
                features=tfds.features.FeaturesDict(features),
                metadata=tfds.core.MetadataDict(records.sealed(table)),
                disable_shuffling=True,
            )

        def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
            return {SPLIT: self._generate_examples()}

        def _generate_examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
            for row, index in position.items():
                labels = {
                    "identity": data.identities[row],
                    "camera": data.cameras[row] if data.cameras else "",
                }
                yield (
                    index,
                    {
                        "image": np.frombuffer(data.images.content(row), np.uint8),
                        "name": data.images.names[row],
                        **labels,
                    },
                )

    builder = LreidSite(data_dir=folder, file_format="array_record")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            offline = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=offline)
    except BaseException as error:
        folder.rmtree(missing_ok=True)
        if isinstance(error, OSError | RuntimeError):  # ArrayRecord raises the second.
            raise files.write_failure(folder, error) from error
        raise


def find_prepared(folder: epath.Path) -> epath.Path | None:
    """TFDS keeps a dataset two folders below the one it is given."""
    places = (folder, folder / "lreid_site" / "1.0.0")
    return next((place for place in places if (place / MARKER).exists()), None)


def read_prepared(folder: epath.Path) -> Dataset:
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder_from_directory(folder)
        table, source = dict(builder.info.metadata or {}), builder.as_data_source(split=SPLIT)
    except Exception as error:  # TFDS passes on the errors of its parsers.
        raise Damaged(folder, "prepare it again") from error
    if "identities" not in table:
        raise LreidError(f"{folder} is a TFDS dataset, but `lreid prepare` did not write it")
    table = records.verified(table, folder / "metadata.json", FORMAT)
    position = {name: index for index, name in enumerate(table["names"])}

    def read(name: str) -> bytes:
        try:
            return bytes(source[position[name]]["image"])
        except RuntimeError as error:  # ArrayRecord checks each record against its own hash.
            raise Damaged(folder, "prepare it again") from error

    return Dataset(
        table["name"],
        Crops(table["names"], read, identities=table["identities"], cameras=table["cameras"]),
        as_rows(table["train"]),
        tuple(Split(*map(as_rows, split)) for split in table["splits"]),
        table["protocol"],
        table["benchmark"],
    )
