"""The newest state of one training stage, kept with Orbax."""

import hashlib
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from lreid_jax.runtime import records
from lreid_jax.runtime.errors import Damaged, LreidError, first_line

FORMAT = 1

Curves = dict[str, list[float]]  # The loss, its terms and what else is watched, at every step.


def saved_steps(folder: Path) -> int:
    """How many steps the checkpoint in `folder` has behind it. Drafts have other names."""
    return max((int(path.name) for path in folder.glob("*") if path.name.isdecimal()), default=0)


def _is_not_from_storage(record: logging.LogRecord) -> bool:
    """When one array fails, the tasks of all the others would report the same fault."""
    return not (record.exc_info and "local file" in str(record.exc_info[1]))


def _manager(folder: Path) -> Any:
    import orbax.checkpoint as ocp

    # Orbax logs its own tracebacks before raising the errors that we turn into messages.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    logging.getLogger("asyncio").addFilter(_is_not_from_storage)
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


def _digest(step: int, state: PyTree) -> str:
    """Orbax checks its index, but not the arrays."""
    digest = hashlib.sha256(str(step).encode())
    for leaf in jax.tree.leaves(state):
        digest.update(np.ascontiguousarray(leaf).tobytes())
    return digest.hexdigest()


def save(folder: Path, step: int, state: PyTree, curves: Curves) -> None:
    """The checkpoint before is deleted only once this one is whole."""
    from orbax.checkpoint import args

    # Host arrays carry no device layout, so any number of devices can read them back.
    state = jax.device_get(state)
    meta = records.sealed({"format": FORMAT, "curves": curves, "state": _digest(step, state)})
    items = args.Composite(state=args.StandardSave(state), meta=args.JsonSave(meta))
    try:
        with _manager(folder) as manager:
            manager.save(step, args=items, force=True)
    except (OSError, ValueError) as error:  # Orbax's storage layer raises both.
        raise LreidError(
            f"cannot write a checkpoint to {folder} ({first_line(error)}); free some disk space "
            "and run the same command to go on from the last one"
        ) from error


def restore(folder: Path, step: int, like: PyTree) -> tuple[PyTree, Curves]:
    from orbax.checkpoint import args

    damaged = Damaged(folder / str(step), "delete that checkpoint to repeat its stage")
    try:
        with _manager(folder) as manager:
            meta = manager.restore(step, args=args.Composite(meta=args.JsonRestore())).meta
            meta = records.verified(meta, folder, FORMAT)
            wanted = args.Composite(state=args.StandardRestore(jax.device_get(like)))
            state, curves = manager.restore(step, args=wanted).state, meta["curves"]
    except Exception as error:  # Orbax passes on the errors of its parsers.
        if type(error) is LreidError:
            raise
        raise damaged from error
    if meta.get("state") not in (None, _digest(step, state)):
        raise damaged
    return state, curves
