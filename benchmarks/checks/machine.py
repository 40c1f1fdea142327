"""What the check runs on."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from common import describe_hardware

from checks.parts import FORK
from gda_lightning.engine.hardware import cuda_device_count, gpu_problem
from gda_lightning.run.run import versions


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="gpu-check-", dir=parent) as folder:
        yield Path(folder).resolve()


def _facts() -> dict:
    found = {"hardware": describe_hardware(), "gpus": cuda_device_count()}
    return found | {"problem": None if found["gpus"] else gpu_problem(), "versions": versions()}


def describe() -> dict:
    """Asked in another process: one that has started CUDA cannot be forked."""
    with ProcessPoolExecutor(1, FORK) as process:
        return process.submit(_facts).result()
