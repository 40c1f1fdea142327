"""Describes the machine that the check runs on, and gives it a scratch folder."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from common import describe_hardware

from checks.parts import FORK
from gda_lightning.engine.hardware import this_machine
from gda_lightning.run.run import versions


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="gpu-check-", dir=parent) as folder:
        yield Path(folder).resolve()


def _facts() -> dict:
    machine = this_machine()
    return {
        "hardware": describe_hardware(),
        "gpus": machine.gpus,
        "problem": None if machine.gpus else machine.gpu_problem,
        "versions": versions(),
    }


def describe() -> dict:
    """Ask in another process, because one that has started CUDA cannot be forked."""
    with ProcessPoolExecutor(1, FORK) as process:
        return process.submit(_facts).result()
