"""The newest state of one training stage, kept with Orbax."""

import logging
from pathlib import Path
from typing import Any

import jax
from jaxtyping import PyTree

from lreid_jax import files
from lreid_jax.errors import LreidError, first_line

FORMAT = 1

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


def save(folder: Path, step: int, state: PyTree, curves: Curves) -> None:
    """The checkpoint before is deleted only once this one is whole."""
    from orbax.checkpoint import args

    # Host arrays carry no device layout, so any number of devices can read them back.
    items = args.Composite(
        state=args.StandardSave(jax.device_get(state)),
        meta=args.JsonSave({"format": FORMAT, "curves": curves}),
    )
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

    try:
        with _manager(folder) as manager:
            meta = manager.restore(step, args=args.Composite(meta=args.JsonRestore())).meta
            files.require_format(folder, meta["format"], FORMAT)
            wanted = args.Composite(state=args.StandardRestore(jax.device_get(like)))
            return manager.restore(step, args=wanted).state, meta["curves"]
    except (OSError, ValueError, KeyError) as error:
        raise LreidError(
            f"cannot read the checkpoint in {folder} ({first_line(error)}); delete that folder "
            "to repeat this stage"
        ) from error
