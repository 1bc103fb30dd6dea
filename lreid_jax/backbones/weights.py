"""Pretrained weights from the Hugging Face Hub or a folder, pinned by revision and hash."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from lreid_jax.backbones.architecture import Architecture, described_by
from lreid_jax.runtime.errors import Damaged, LreidError, first_line
from lreid_jax.runtime.files import file_digest
from lreid_jax.settings.general import General

RANDOM = "random"
OPEN_CLIP_CONFIG, CONFIG = "open_clip_config.json", "config.json"


@dataclasses.dataclass(frozen=True)
class Network:
    """Where a network's weights are found."""

    setting: str  # The config field that names their source.
    file_names: tuple[str, ...]
    draw: Callable[[], dict[str, np.ndarray]]  # Small random weights in the published layout.


@dataclasses.dataclass(frozen=True)
class Pin:
    """What a model folder records to find the same weights again."""

    source: str
    file: str
    revision: str | None
    sha256: str
    architecture: Architecture | None = None  # From the checkpoint's config.


@dataclasses.dataclass(frozen=True)
class Weights:
    pin: Pin
    tensors: Mapping[str, np.ndarray]
    content: bytes | None = None  # The file itself, if it cannot be downloaded again.


class _File(Mapping[str, np.ndarray]):
    """Reads tensors one at a time, so that embedding never loads the text tower."""

    def __init__(self, path: Path) -> None:
        try:
            self._file = safetensors.safe_open(path, "numpy")
        except safetensors.SafetensorError as error:
            raise LreidError(
                f"{path} is not a whole safetensors file; download it again"
            ) from error
        self._names = frozenset(self._file.keys())

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(name)
        return np.asarray(self._file.get_tensor(name), np.float32)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def load_weights(
    network: Network, source: str, pin: Pin | None = None, model_folder: Path | None = None
) -> Weights:
    """Loads `source`: a Hub name, a folder or "random". With a pin, only the same file will do."""
    if source == RANDOM and (pin is None or model_folder is None):
        tensors = network.draw()
        content = safetensors.numpy.save(tensors)
        digest = hashlib.sha256(content).hexdigest()
        return Weights(
            Pin(source, f"{network.setting}.safetensors", None, digest, {}), tensors, content
        )
    names = (pin.file,) if pin else network.file_names
    revision = None
    if source == RANDOM and pin and model_folder:
        own = model_folder / pin.file
        if not own.is_file() or file_digest(own) != pin.sha256:
            raise Damaged(own)
        return Weights(pin, _File(own))
    if (folder := Path(source).expanduser()).is_dir():
        path = next((folder / name for name in names if (folder / name).is_file()), None)
        if path is None:
            raise LreidError(f"{folder} holds no {' or '.join(names)}; {_way_out(network)}")
        source = str(folder.resolve())
    else:
        path = _download(network, source, names, pin.revision if pin else None)
        revision = path.parent.name
    architecture = pin.architecture if pin else _architecture(network, source, path, revision)
    found = Pin(source, path.name, revision, file_digest(path), architecture)
    require_pinned(network, path, found, pin)
    return Weights(found, _File(path))


def require_pinned(network: Network, place: object, found: Pin, pin: Pin | None) -> None:
    if pin and pin.sha256 != found.sha256:
        raise LreidError(
            f"{place} has SHA-256 {found.sha256[:16]}, so it is damaged or the model was trained "
            f"on other weights ({pin.source}, {pin.sha256[:16]}); {_way_out(network)}"
        )


def require_all_used(weights: Weights, used: Collection[str], wanted: re.Pattern[str]) -> None:
    """A tensor that we do not read belongs to a layer that we would leave out."""
    unused = sorted(name for name in weights.tensors if wanted.match(name) and name not in used)
    if unused and weights.pin.architecture is not None:
        raise LreidError(
            f"{weights.pin.source} has the tensor {unused[0]}, of a layer that this library does "
            "not run; choose a plain CLIP, DINOv2 or ResNet"
        )


def _architecture(network: Network, source: str, path: Path, revision: str | None) -> Architecture:
    if source == getattr(General, network.setting):  # So that cached weights work offline.
        return {}
    names = (OPEN_CLIP_CONFIG, CONFIG)[:: 1 if path.name.startswith("open_clip") else -1]
    if revision:
        _download(network, source, names, revision)
    config = next((path.with_name(x) for x in names if path.with_name(x).is_file()), None)
    try:
        return described_by(json.loads(config.read_bytes())) if config else {}
    except (ValueError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise LreidError(
            f"{config} describes no network that this library runs ({first_line(error)}); choose "
            "a plain CLIP, DINOv2 or ResNet"
        ) from error


def _download(network: Network, repo: str, names: tuple[str, ...], revision: str | None) -> Path:
    from huggingface_hub import errors, hf_hub_download

    causes = []
    for name in names:
        try:
            return Path(hf_hub_download(repo, name, revision=revision))
        except errors.HFValidationError:
            raise LreidError(
                f"there is no folder or registered backbone {repo}; {_way_out(network)}"
            ) from None
        except Exception as error:  # The client passes on its HTTP library's own errors.
            causes.append(first_line(error))
    raise LreidError(
        f"cannot get {repo} from the Hugging Face Hub, and it is no folder ({causes[0]}); "
        f"check the name and the connection, or {_way_out(network)}"
    )


def _way_out(network: Network) -> str:
    return f"point --config.{network.setting}=DIR to a folder with the right weights"
