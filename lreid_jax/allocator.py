"""A process-wide memory setting for the entry points."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8


def reuse_freed_memory() -> None:
    """Stops glibc from handing large buffers back to the kernel. Call before JAX starts.

    XLA allocates a step's scratch space anew for each step, and on CPU faulting those pages
    in again takes a quarter of the step's time.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, -1)
        # Only the main arena can grow a buffer past 64 MiB without mapping it.
        mallopt(M_ARENA_MAX, 1)
