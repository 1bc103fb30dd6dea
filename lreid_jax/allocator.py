"""A process-wide memory setting for the entry points."""

import ctypes
import mmap
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8


def reuse_freed_memory() -> None:
    """Stops glibc from handing large buffers back to the kernel. Call before JAX starts.

    XLA allocates a step's scratch space anew for each step, and on CPU faulting those pages
    in again takes a quarter of the step's time.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        mallopt = libc.mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, -1)
        # Only the main arena can grow a buffer past 64 MiB without mapping it.
        mallopt(M_ARENA_MAX, 1)
        _ask_for_huge_pages(libc)


def _ask_for_huge_pages(libc: ctypes.CDLL) -> None:
    """Marks the addresses that the heap will grow into. They take no memory until they are used."""
    libc.malloc.restype = ctypes.c_void_p
    size = ctypes.c_size_t(os.sysconf("SC_PHYS_PAGES") // 2 * mmap.PAGESIZE)
    if start := libc.malloc(size):
        libc.madvise(ctypes.c_void_p(start - start % mmap.PAGESIZE), size, mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))
