"""This process's environment variables, garbage collector and memory allocator."""

import atexit
import ctypes
import gc
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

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


def lazy_names(
    package: str, **modules: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, which import each public name on first use.

    The settings lie in these packages too, and help and mistakes must not wait for torch.
    """

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with collector_paused():
            return getattr(import_module(f"gda_lightning.{modules[name]}"), name)

    return find, lambda: sorted({*vars(sys.modules[package]), *modules})


def tune_own_process() -> None:
    """This lasts until the process ends, so a caller's Python process never gets it."""
    atexit.register(gc.freeze)  # Leaving would otherwise take torch apart object by object.
    if sys.platform == "linux":
        # glibc returns each step's activations to the kernel, and faults them in again.
        with suppress(OSError, AttributeError):
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED)
            mallopt(M_TRIM_THRESHOLD, KEPT_WHEN_FREE)


def _assign(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """None removes a variable."""
    before = {name: os.environ.get(name) for name in values}
    _assign(values)
    try:
        yield
    finally:
        _assign(before)


def defaults(values: Mapping[str, str]) -> dict[str, str]:
    """Those that the user has not set."""
    return {name: value for name, value in values.items() if name not in os.environ}
