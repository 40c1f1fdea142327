"""Turns out-of-memory errors into advice, without a traceback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from gda_lightning.errors import RunError

# Only CUDA's allocator has an error class of its own.
GPU_ERROR = re.compile(r"out of memory|_STATUS_\w*ALLOC\w*_FAILED|Invalid buffer size")
HOST_ERROR = re.compile(r"(can't|Cannot) allocate memory")
DEFAULT_ADVICE = "Lower data.size or trainer.micro_batch, or end the other programs that use it."


def _exhausted_memory(error: Exception) -> str | None:
    """Name the memory that ran out, or return None for any other error."""
    if isinstance(error, MemoryError) or HOST_ERROR.search(str(error)):
        return "the machine's memory"
    on_gpu = type(error).__name__ == "OutOfMemoryError" or GPU_ERROR.search(str(error))
    return "the GPU's memory" if on_gpu else None


@contextmanager
def memory_advice(work: str, advice: str) -> Iterator[None]:
    """Raise a RunError that names the `work` and gives the `advice`, if memory runs out."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        memory = _exhausted_memory(error)
        if isinstance(error, RunError) or not memory:
            raise
        raise RunError(f"{work}: {memory} is full. {advice}") from error


def halve(key: str, size: int, least: int = 1) -> str:
    """Return the advice to halve the batch size `key`, after `size` images did not fit."""
    if size <= least:
        return f"{key} is at its least, so lower data.size or choose a smaller network."
    return f"Set {key}={max(least, size // 2)} or lower, for fewer than {size} images at once."
