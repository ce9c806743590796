"""Settings for a process that is BrainSeg's alone: the command, and Slicer's worker.

A program that imports brainseg keeps its own. Call this before NumPy is imported.
"""

import ctypes
import gc
import mmap
import os
import platform
import sys
import threading

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
_POPULATE_WRITE = 23
_KEPT_BYTES, _SEGMENTING_BYTES, _PIECE_BYTES = 1 << 30, 400 << 20, 4 << 20


def tune_process(will_segment: bool = False) -> None:
    # Collecting garbage while torch is imported would take a tenth of a run.
    gc.set_threshold(500_000)
    # NumPy's idle threads spin, and take the cores from torch's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        start = _reuse_memory(libc := ctypes.CDLL(None))
        if start and will_segment:
            threading.Thread(target=_fault_in, args=(libc, start), daemon=True).start()


def _reuse_memory(libc: ctypes.CDLL) -> int | None:
    """By default each large array gets fresh pages, and faulting them in takes a fifth of a run.

    Returns the address from which later arrays will come.
    """
    for setting, value in ((_MMAP_MAX, 0), (_ARENA_MAX, 1), (_TRIM_THRESHOLD, 2 * _KEPT_BYTES - 1)):
        libc.mallopt(setting, value)
    libc.malloc.restype = ctypes.c_void_p
    # The block is never touched. Once it is freed, later arrays come from its huge pages.
    if not (block := libc.malloc(_KEPT_BYTES)):
        return None
    start: int = block - block % mmap.PAGESIZE
    _advise(libc, start, _KEPT_BYTES, getattr(mmap, "MADV_HUGEPAGE", 0))
    libc.free(ctypes.c_void_p(block))
    return start


def _fault_in(libc: ctypes.CDLL, start: int) -> None:
    """Fresh pages are slow in a virtual machine, and one core is idle while torch is imported.

    Their content stays as it is. Small pieces let libraries be loaded in between.
    """
    for address in range(start, start + _SEGMENTING_BYTES, _PIECE_BYTES):
        _advise(libc, address, _PIECE_BYTES, _POPULATE_WRITE)


def _advise(libc: ctypes.CDLL, address: int, size: int, advice: int) -> None:
    libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), advice)
