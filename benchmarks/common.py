"""Helpers that the benchmarks share."""

import platform
import re
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from gda_lightning.commands.table import COMMANDS
from gda_lightning.config.overrides import parse
from gda_lightning.engine.hardware import cuda_device_count, usable_cores
from gda_lightning.run.config import RunSettings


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


def read_settings(arguments: Sequence[str]) -> RunSettings:
    """Return the settings that `gda train` would run with, given these `key=value` arguments."""
    command = COMMANDS["train"]
    return command.read(parse(arguments, command.kind.all_keys()))


def print_table(header: list[str], rows: list[list[object]]) -> None:
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
