"""What this machine offers, and the batch sizes that suit it. Importing it loads no torch."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from gda_lightning.engine import gpus
from gda_lightning.engine.process import environment
from gda_lightning.errors import InputError


def cpu_has_bfloat16() -> bool:
    """Other CPUs emulate it, which is far slower than float32."""
    import torch

    found = torch.cpu.get_capabilities()
    return bool(found.get("avx512_bf16") or found.get("amx_bf16"))


PIXELS_PER_CPU_BATCH = 2**16  # Larger batches overflow the CPU's cache, and run slower.
PIXELS_PER_GPU_BATCH, LARGE_NETWORK = 2**20, 10**7  # pixels, parameters
_assumed_gpus: ContextVar[int | None] = ContextVar("assumed_gpus", default=None)


def cuda_device_count() -> int:
    """Of those that torch can use."""
    return gpus.survey().usable if (assumed := _assumed_gpus.get()) is None else assumed


def gpu_problem() -> str | None:
    """Why there is a GPU that `cuda_device_count` leaves out."""
    return gpus.survey().problem if _assumed_gpus.get() is None else None


@contextmanager
def assuming_gpus(count: int | None) -> Iterator[None]:
    """Size the block's work for a machine with that many GPUs. None changes nothing."""
    token = _assumed_gpus.set(_assumed_gpus.get() if count is None else count)
    try:
        yield
    finally:
        _assumed_gpus.reset(token)


@contextmanager
def unusable_gpus_hidden() -> Iterator[None]:
    """Lightning reads every visible GPU's random state, even when it trains on the CPU."""
    usable, problem = gpus.survey()
    with environment({"CUDA_VISIBLE_DEVICES": ""} if problem and not usable else {}):
        yield


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_batch_size(shape: tuple[int, ...]) -> int:
    """How many (H, W, C) images a CPU best passes through a network at once."""
    return max(8, PIXELS_PER_CPU_BATCH // (shape[0] * shape[1]))


def evaluation_batch_size(shape: tuple[int, ...], device_type: str) -> int:
    """With a ceiling, because pretrained networks enlarge small images."""
    size = cpu_batch_size(shape)
    return min(size, 256) if device_type == "cpu" else min(16 * size, 1024)


def gpu_sampling_batch_size(shape: tuple[int, ...], parameters: int) -> int:
    """Activations grow with the pixels and the width, and parameters with the width's square."""
    halvings = math.ceil(math.log2(max(1, parameters / LARGE_NETWORK)) / 2)
    fitting = PIXELS_PER_GPU_BATCH // (shape[0] * shape[1]) >> halvings
    return max(1, min(fitting, 8 * cpu_batch_size(shape)))


def check_batch_size(batch_size: int, world_size: int, key: str = "batch_size") -> None:
    if batch_size % world_size:
        closest = max(1, round(batch_size / world_size)) * world_size
        raise InputError(
            f"{key}={batch_size} is global, and {world_size} processes cannot share it evenly. "
            f"Use {key}={closest}."
        )
