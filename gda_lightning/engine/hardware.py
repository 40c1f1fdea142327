"""What this machine offers, and the batch sizes that suit it. Importing it loads no torch."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gda_lightning.engine import gpus
from gda_lightning.engine.process import environment
from gda_lightning.errors import InputError

MAX_PIXELS_IN_CPU_BATCH = 2**16  # Larger batches overflow the CPU's cache, and run slower.
MAX_PIXELS_IN_GPU_BATCH = 2**20
LARGE_NETWORK_PARAMETERS = 10**7


@dataclass(frozen=True)
class Hardware:
    """The machine that a run is planned for. A study on SLURM plans for its compute nodes.

    Attributes:
        gpus: The number of CUDA GPUs that torch can use.
        gpu_problem: Why a further GPU cannot be used, if there is one.
    """

    gpus: int = 0
    gpu_problem: str | None = None


def this_machine() -> Hardware:
    return Hardware(*gpus.survey())


def cuda_device_count() -> int:
    """Count the CUDA GPUs of this machine that torch can use."""
    return this_machine().gpus


def cpu_has_bfloat16() -> bool:
    """Say whether the CPU computes in bfloat16 natively. Emulating it is slower than float32."""
    import torch

    found = torch.cpu.get_capabilities()
    return bool(found.get("avx512_bf16") or found.get("amx_bf16"))


@contextmanager
def unusable_gpus_hidden() -> Iterator[None]:
    """Hide broken GPUs, because Lightning reads every GPU's random state even on the CPU."""
    machine = this_machine()
    hidden = machine.gpu_problem and not machine.gpus
    with environment({"CUDA_VISIBLE_DEVICES": ""} if hidden else {}):
        yield


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_batch_size(shape: tuple[int, ...]) -> int:
    """Return the number of (H, W, C) images that a CPU best passes through a network at once."""
    return max(8, MAX_PIXELS_IN_CPU_BATCH // (shape[0] * shape[1]))


def evaluation_batch_size(shape: tuple[int, ...], device_type: str) -> int:
    """Return a batch size for inference. It is capped, as pretrained networks enlarge images."""
    size = cpu_batch_size(shape)
    return min(size, 256) if device_type == "cpu" else min(16 * size, 1024)


def gpu_sampling_batch_size(shape: tuple[int, ...], parameters: int) -> int:
    """Return the number of images that a generator can sample at once on a GPU."""
    # Activations grow with the pixels and the width, and parameters with the width's square.
    halvings = math.ceil(math.log2(max(1, parameters / LARGE_NETWORK_PARAMETERS)) / 2)
    fitting = MAX_PIXELS_IN_GPU_BATCH // (shape[0] * shape[1]) >> halvings
    return max(1, min(fitting, 8 * cpu_batch_size(shape)))


def check_batch_size(batch_size: int, world_size: int, key: str = "batch_size") -> None:
    if batch_size % world_size:
        closest = max(1, round(batch_size / world_size)) * world_size
        raise InputError(
            f"{key}={batch_size} is global, and {world_size} processes cannot share it evenly. "
            f"Use {key}={closest}."
        )
