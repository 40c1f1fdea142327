"""Controls this process's lazy imports, environment variables and memory allocator."""

import atexit
import ctypes
import gc
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

# These two options come from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
TRIM_THRESHOLD_BYTES = 2**28
MMAP_THRESHOLD_BYTES = 2**25  # glibc allows no more.


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """Speed up a large import, whose objects the collector would scan again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def lazy_names(
    package: str, **modules: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a package's `__getattr__` and `__dir__`, which import each name on first use.

    These packages also hold settings, and help and error messages must not wait for torch.
    """

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with _garbage_collection_paused():
            return getattr(import_module(f"gda_lightning.{modules[name]}"), name)

    return find, lambda: sorted({*vars(sys.modules[package]), *modules})


def tune_own_process() -> None:
    """Speed up memory allocation and exit.

    The changes last until the process ends, so they are never made in a caller's Python process.
    """
    atexit.register(gc.freeze)  # Otherwise exiting frees torch's objects one by one.
    if sys.platform == "linux":
        # glibc returns each step's activations to the kernel, and faults them in again.
        with suppress(OSError, AttributeError):
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
            mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)


def _assign(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set environment variables for a while. A value of None removes the variable."""
    before = {name: os.environ.get(name) for name in values}
    _assign(values)
    try:
        yield
    finally:
        _assign(before)


def not_yet_set(values: Mapping[str, str]) -> dict[str, str]:
    """Return those of the environment variables that the user has not set."""
    return {name: value for name, value in values.items() if name not in os.environ}
