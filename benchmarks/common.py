"""What the benchmarks share."""

import platform
import re
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np

from gda_lightning.engine.hardware import cuda_device_count, usable_cores


def describe_hardware() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    parts = [named[1] if named else platform.processor(), f"{usable_cores()} cores"]
    if gpus := cuda_device_count():
        import torch

        parts.append(f"{gpus} x {torch.cuda.get_device_name()}")
    return ", ".join([*parts, f"torch {version('torch')}"])


def start(name: str) -> Path:
    """Print the hardware, and return a new folder, so that no cache hides any work."""
    print(describe_hardware())
    Path("runs").mkdir(exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{name}-", dir="runs"))


def right_on_test(run: str) -> np.ndarray:
    """1 for each test image that the run in this folder got right, and otherwise 0."""
    with np.load(Path(run, "answers.npz")) as stored:
        return (stored["test_answers"] == stored["test_labels"]).astype(float)


def print_table(header: list[str], rows: list[list[object]]) -> None:
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
