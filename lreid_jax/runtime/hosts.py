"""Several processes that run one job. Each runs the whole program on its own devices' rows."""

import jax
import numpy as np
from jax.experimental import multihost_utils

from lreid_jax.runtime.errors import LreidError, first_line


def connect(
    coordinator: str | None = None, hosts: int | None = None, host: int | None = None
) -> None:
    """Joins the other processes, before any other use of JAX.

    On a TPU pod and under Slurm, JAX finds all three values itself.
    """
    given = [value is not None for value in (coordinator, hosts, host)]
    if any(given) and not (coordinator and hosts and host is not None and 0 <= host < hosts):
        raise LreidError(
            "give --coordinator ADDRESS:PORT, --hosts N and --host 0 to N-1 together, or leave all "
            "three out on a TPU pod or under Slurm"
        )
    # That service would take SIGTERM for itself.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            hosts,
            host,
            # By default the coordinator listens on every interface.
            coordinator_bind_address=coordinator,
            cluster_detection_method="deactivate" if coordinator else None,
        )
    except ValueError as error:
        raise LreidError(
            f"cannot join the other hosts ({first_line(error)}); outside a TPU pod and Slurm, give "
            "--coordinator, --hosts and --host"
        ) from error


def is_writer() -> bool:
    return jax.process_index() == 0


def all_agree(fingerprint: str) -> bool:
    """Waits for all hosts, and tells whether they gave the same `files.fingerprint`."""
    if jax.process_count() == 1:
        return True
    gathered = multihost_utils.process_allgather(np.frombuffer(fingerprint.encode(), np.uint8))
    return bool((gathered == gathered[0]).all())
