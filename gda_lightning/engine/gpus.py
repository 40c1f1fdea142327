"""Finds the CUDA GPUs that torch can use, by asking the driver instead of importing torch."""

import ctypes
import importlib.util
import os
import re
import runpy
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

# These values come from cuda.h.
NO_DEVICE = 100
CAPABILITY_ATTRIBUTES = (75, 76)

Version = tuple[int, ...]


class Gpus(NamedTuple):
    """The number of usable GPUs, and why the next one cannot be used, if there is one."""

    usable: int = 0
    problem: str | None = None


def _torchs_cuda() -> Version | None:
    """Return the CUDA version that torch was built for, without importing it."""
    package = importlib.util.find_spec("torch")
    assert package
    found = runpy.run_path(str(Path(package.origin or "").with_name("version.py")))["cuda"]
    return found and tuple(map(int, found.split(".")))


def has_kernels_for(capability: Version, architectures: Sequence[str]) -> bool:
    """Tell whether a build for these architectures runs on a GPU of this compute capability.

    Machine code runs on later cards of its generation, and PTX on any later card.
    """
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        built = int(major), int(minor)
        if built <= capability and (kind == "compute" or built[0] == capability[0]):
            return True
    return False


def _supports(capability: Version, cuda: Version) -> bool:
    if (7, 5) <= capability <= ((12, 0) if cuda >= (12, 8) else (9, 0)):
        return True  # All of PyTorch's own builds support these.
    import torch

    return has_kernels_for(capability, torch.cuda.get_arch_list())


@cache
def survey() -> Gpus:
    """Count the usable GPUs, up to the first one that is not."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return Gpus()

    def ask(function: str, *arguments: int) -> int:
        getattr(driver, function)(ctypes.byref(answer := ctypes.c_int()), *arguments)
        return answer.value

    status = driver.cuInit(0)
    if status not in (0, NO_DEVICE):
        return Gpus(0, f"NVIDIA's driver fails with error {status}. See what nvidia-smi says.")
    count = ask("cuDeviceGetCount")
    if not count:
        return Gpus()
    cuda = _torchs_cuda()
    if not cuda:
        return Gpus(0, "this torch was built without CUDA. Install one that has it.")
    major, minor = divmod(ask("cuDriverGetVersion") // 10, 100)
    if major < cuda[0]:
        return Gpus(
            0,
            f"NVIDIA's driver supports CUDA {major}.{minor}, and this torch needs {cuda[0]}. "
            "Update the driver, or install a torch that was built for an older CUDA.",
        )
    for index in range(count):
        device = ask("cuDeviceGet", index)
        capability = tuple(ask("cuDeviceGetAttribute", x, device) for x in CAPABILITY_ATTRIBUTES)
        if not _supports(capability, cuda):
            return Gpus(
                index,
                f"this torch has no kernels for GPU {index}, of compute capability "
                f"{capability[0]}.{capability[1]}. Install one that has, or name other GPUs in "
                "CUDA_VISIBLE_DEVICES.",
            )
    return Gpus(count)
