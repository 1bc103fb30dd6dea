"""What both entry points do around their work."""

import io
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from lreid_jax.allocator import reuse_freed_memory
from lreid_jax.runtime.errors import LreidError
from lreid_jax.runtime.files import can_write_in


def run_process(work: Callable[[], int]) -> int:
    """Returns the exit status. A fault of the input is a message, never a traceback."""
    reuse_freed_memory()
    # JAX and transformers read these when they are imported, which is yet to come.
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if os.path.isabs(cache) and can_write_in(Path(cache)):  # A container's user may have no home.
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.path.join(cache, "lreid_jax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name need not be UTF-8.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = work()
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # As after `| head`.
        _drop_output()
        return 128 + signal.SIGPIPE
    except MemoryError:
        return _failed("error: out of memory; lower the batch size or the image size", 1)
    except (LreidError, OSError) as error:
        return _failed(f"error: {error}", 1)
    except KeyboardInterrupt:
        return _failed("interrupted; the same command goes on from the last checkpoint", 130)
    except Exception:
        return _failed(traceback.format_exc().rstrip(), 1)


def _drop_output() -> None:
    """Or Python would try to write it once more as it exits, and print a traceback."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _failed(message: str, status: int) -> int:
    try:
        sys.stdout.flush()
    except OSError:
        _drop_output()
    print(message, file=sys.stderr, flush=True)
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        os._exit(status)  # An orderly exit would wait for hosts that are waiting for this one.
    return status
