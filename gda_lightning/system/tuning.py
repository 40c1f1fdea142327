"""Keeps Python's garbage collector and the C allocator from slowing a run."""

import atexit
import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's malloc.h
KEPT_WHEN_FREE, LARGEST_REUSED = 2**28, 2**25  # bytes; the second is glibc's limit


@contextmanager
def collector_paused() -> Iterator[None]:
    """For large imports, whose objects the collector would search again and again in vain."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def tune_own_process() -> None:
    """This lasts until the process ends, so a caller's Python process never gets it."""
    atexit.register(gc.freeze)  # Leaving would otherwise take torch apart object by object.
    if sys.platform == "linux":
        # glibc returns each step's activations to the kernel, and faults them in again.
        with suppress(OSError, AttributeError):
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED)
            mallopt(M_TRIM_THRESHOLD, KEPT_WHEN_FREE)
