"""What this machine offers, found without importing torch where that is possible."""

import ctypes
import os
from collections.abc import Mapping
from functools import cache
from typing import Any

from gda_lightning.errors import InputError


@cache
def cuda_device_count() -> int:
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return 0
    import torch

    return torch.cuda.device_count()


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


def check_batch_size(batch_size: int, world_size: int, key: str = "batch_size") -> None:
    if batch_size % world_size:
        closest = max(1, round(batch_size / world_size)) * world_size
        raise InputError(
            f"{key}={batch_size} is global, and {world_size} processes cannot share it evenly. "
            f"Use {key}={closest}."
        )
