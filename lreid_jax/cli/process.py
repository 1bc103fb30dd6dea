"""What both entry points do around their work."""

import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from lreid_jax.allocator import reuse_freed_memory
from lreid_jax.errors import LreidError


def run_process(work: Callable[[], int]) -> int:
    """Returns the exit status. A fault of the input is a message, never a traceback."""
    reuse_freed_memory()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lreid_jax"
    # JAX and transformers read these when they are imported, which is yet to come.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        return work()
    except (LreidError, OSError) as error:
        return _failed(f"error: {error}", 1)
    except KeyboardInterrupt:
        return _failed("interrupted; the same command goes on from the last checkpoint", 130)
    except Exception:
        return _failed(traceback.format_exc().rstrip(), 1)


def _failed(message: str, status: int) -> int:
    print(message, file=sys.stderr, flush=True)
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        os._exit(status)  # An orderly exit would wait for hosts that are waiting for this one.
    return status
