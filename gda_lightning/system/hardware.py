"""What this machine offers, found without importing torch where that is possible."""

import ctypes
import os
import runpy
import sys
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gda_lightning.errors import InputError

PIXELS_PER_CPU_BATCH = 2**16  # Larger activations leave the cache, and are slower for each image.


def installed_file(package: str, name: str) -> Path | None:
    """One of a package's files, without importing the package."""
    spec = find_spec(package)
    file = Path(spec.origin).parent / name if spec and spec.origin else None
    return file if file and file.is_file() else None


@cache
def cuda_device_count() -> int:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return 0
    if "torch" in sys.modules or not (build := installed_file("torch", "version.py")):
        import torch

        return torch.cuda.device_count()
    count = ctypes.c_int()
    if not runpy.run_path(str(build)).get("cuda") or driver.cuInit(0):
        return 0
    return 0 if driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def resolve_devices(trainer: Mapping[str, Any]) -> tuple[str, int]:
    """The accelerator, and the number of processes on each node."""
    accelerator, devices = trainer["accelerator"], trainer["devices"]
    if accelerator == "auto":
        accelerator = "cuda" if cuda_device_count() else "cpu"
    if accelerator == "cpu":
        if isinstance(devices, list):
            raise InputError(f"a list names GPUs; on the CPU use trainer.devices={len(devices)}.")
        return "cpu", 1 if devices in ("auto", -1) else devices
    present = cuda_device_count()
    if not present:
        raise InputError("no CUDA GPU was found. Use trainer.accelerator=cpu.")
    if devices in ("auto", -1):
        return "cuda", present
    if (max(devices) + 1 if isinstance(devices, list) else devices) > present:
        raise InputError(
            f"trainer.devices={devices} needs more than the {present} GPU(s) here. "
            f"Use trainer.devices={present}."
        )
    return "cuda", len(devices) if isinstance(devices, list) else devices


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
