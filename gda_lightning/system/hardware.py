"""What this machine offers, found without importing torch where that is possible."""

import ctypes
import os
import sys
from functools import cache

from gda_lightning.errors import InputError

PIXELS_PER_CPU_BATCH = 2**16  # Larger batches overflow the CPU's cache, and run slower.


def _torch_wheel_uses_cuda() -> bool:
    """Whether its metadata says so. Other builds do not say, and must be imported to be asked."""
    from importlib import metadata

    from packaging.requirements import Requirement

    needs = (Requirement(x) for x in metadata.requires("torch") or () if x.startswith("nvidia-"))
    return any(not need.marker or need.marker.evaluate() for need in needs)


@cache
def cuda_device_count() -> int:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return 0
    if "torch" in sys.modules or not _torch_wheel_uses_cuda():
        import torch

        return torch.cuda.device_count()
    count = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_batch_size(shape: tuple[int, ...]) -> int:
    """How many (H, W, C) images a CPU best passes through a network at once."""
    return max(8, PIXELS_PER_CPU_BATCH // (shape[0] * shape[1]))


def evaluation_batch_size(shape: tuple[int, ...], device_type: str) -> int:
    """With a ceiling, because pretrained networks enlarge small images."""
    size = cpu_batch_size(shape)
    return min(size, 256) if device_type == "cpu" else min(16 * size, 1024)


def check_batch_size(batch_size: int, world_size: int, key: str = "batch_size") -> None:
    if batch_size % world_size:
        closest = max(1, round(batch_size / world_size)) * world_size
        raise InputError(
            f"{key}={batch_size} is global, and {world_size} processes cannot share it evenly. "
            f"Use {key}={closest}."
        )
