"""Settings for a process that is BrainSeg's alone: the command, and Slicer's worker.

A program that imports brainseg keeps its own. Call this before NumPy is imported.
"""

import ctypes
import gc
import mmap
import os
import platform
import sys

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
_KEPT_BYTES = 1 << 30


def tune_process() -> None:
    # Collecting garbage while torch is imported would take a tenth of a run.
    gc.set_threshold(500_000)
    # NumPy's idle threads spin, and take the cores from torch's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        _reuse_memory(ctypes.CDLL(None))


def _reuse_memory(libc: ctypes.CDLL) -> None:
    """By default each large array gets fresh pages, and faulting them in takes a fifth of a run."""
    for setting, value in ((_MMAP_MAX, 0), (_ARENA_MAX, 1), (_TRIM_THRESHOLD, 2 * _KEPT_BYTES - 1)):
        libc.mallopt(setting, value)
    libc.malloc.restype = ctypes.c_void_p
    # The block is never touched. Once it is freed, later arrays come from its huge pages.
    if block := libc.malloc(_KEPT_BYTES):
        start = ctypes.c_void_p(block - block % mmap.PAGESIZE)
        libc.madvise(start, ctypes.c_size_t(_KEPT_BYTES), getattr(mmap, "MADV_HUGEPAGE", 0))
        libc.free(ctypes.c_void_p(block))
