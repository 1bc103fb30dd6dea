"""The newest state of one training stage, kept with Orbax."""

import hashlib
import logging
from pathlib import Path
from typing import Any

import jax
import safetensors.numpy
from jaxtyping import PyTree

from lreid_jax.runtime import records
from lreid_jax.runtime.errors import Damaged, LreidError, first_line
from lreid_jax.store.model_folder import pack

FORMAT = 2

Curves = dict[str, list[float]]  # The loss, its terms and what else is watched, at every step.


def saved_steps(folder: Path) -> int:
    """How many steps the checkpoint in `folder` has behind it. Drafts have other names."""
    return max((int(path.name) for path in folder.glob("*") if path.name.isdecimal()), default=0)


def _manager(folder: Path) -> Any:
    import orbax.checkpoint as ocp

    # Orbax logs its own tracebacks before raising the errors that we turn into messages.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    # The state is whole on every host, so each uses Orbax as if it were alone.
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(host, {host}, f"host{host}")
    options = ocp.CheckpointManagerOptions(
        max_to_keep=1,
        enable_async_checkpointing=False,
        cleanup_tmp_directories=True,
        create=False,
        multiprocessing_options=alone,
    )
    folder.mkdir(parents=True, exist_ok=True)
    return ocp.CheckpointManager(folder.resolve(), options=options)


def _by_name(state: PyTree) -> dict[str, Any]:
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def save(folder: Path, step: int, state: PyTree, curves: Curves) -> None:
    """The checkpoint before is deleted only once this one is whole."""
    from orbax.checkpoint import args

    from lreid_jax.training.checkpoint_item import Save

    # Host arrays carry no device layout, so any number of devices can read them back.
    content, sha256 = pack(_by_name(jax.device_get(state)))
    meta = records.sealed({"format": FORMAT, "step": step, "sha256": sha256, "curves": curves})
    items = args.Composite(arrays=Save(content), meta=args.JsonSave(meta))
    try:
        with _manager(folder) as manager:
            manager.save(step, args=items, force=True)
    except OSError as error:
        raise LreidError(
            f"cannot write a checkpoint to {folder} ({error.strerror or first_line(error)}); free "
            "some disk space and run the same command to go on from the last one"
        ) from error


def restore(folder: Path, step: int, like: PyTree) -> tuple[PyTree, Curves]:
    from orbax.checkpoint import args

    from lreid_jax.training.checkpoint_item import Restore

    def item(**wanted: Any) -> Any:
        return manager.restore(step, args=args.Composite(**wanted))[next(iter(wanted))]

    try:
        with _manager(folder) as manager:
            meta = records.verified(item(meta=args.JsonRestore()), folder, FORMAT, FORMAT)
            if meta["format"] == 1:
                return item(state=args.StandardRestore(jax.device_get(like))), meta["curves"]
            content = item(arrays=Restore())
        if (meta["step"], meta["sha256"]) != (step, hashlib.sha256(content).hexdigest()):
            raise ValueError("its hash differs")
        leaves = map(safetensors.numpy.load(content).__getitem__, _by_name(like))
        return jax.tree.unflatten(jax.tree.structure(like), leaves), meta["curves"]
    except Exception as error:  # Orbax passes on the errors of its parsers.
        if type(error) is LreidError:
            raise
        raise Damaged(folder / str(step), "delete that checkpoint to repeat its stage") from error
