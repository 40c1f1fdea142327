"""Running out of memory, told as advice and not as a traceback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from gda_lightning.errors import RunError

# Only CUDA's allocator has an error class of its own.
ON_A_GPU = re.compile(r"out of memory|_STATUS_\w*ALLOC\w*_FAILED|Invalid buffer size")
ON_THE_HOST = "can't allocate memory"
USUAL_ADVICE = "Lower data.size or trainer.micro_batch, or end the other programs that use it."


def _full_memory(error: Exception) -> str | None:
    if isinstance(error, MemoryError) or ON_THE_HOST in str(error):
        return "the machine's memory"
    on_gpu = type(error).__name__ == "OutOfMemoryError" or ON_A_GPU.search(str(error))
    return "the GPU's memory" if on_gpu else None


@contextmanager
def memory_advice(work: str, advice: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, RunError) or not (memory := _full_memory(error)):
            raise
        raise RunError(f"{work}: {memory} is full. {advice}") from error


def halve(key: str, size: int, least: int = 1) -> str:
    """The advice for `size` images at once that did not fit."""
    if size <= least:
        return f"{key} is at its least, so lower data.size or choose a smaller network."
    return f"Set {key}={max(least, size // 2)} or lower, for fewer than {size} images at once."
