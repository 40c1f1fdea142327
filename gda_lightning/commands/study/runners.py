"""Runs a study's cells: in this process, in child processes, or as submitit jobs."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from gda_lightning.commands.study.cell import Cell, run_cell
from gda_lightning.commands.study.config import StudySettings
from gda_lightning.commands.study.slurm import SubmititWorker
from gda_lightning.engine.children import Child, Worker, interruptible, python_path
from gda_lightning.engine.config import TrainerSettings
from gda_lightning.engine.console import messages_into, progress_bar
from gda_lightning.engine.hardware import cuda_device_count, usable_cores

log = logging.getLogger(__name__)
MOST_CPU_WORKERS = 8  # Each holds about 1 GB.
SLURM_JOBS = 32
CELL_MODULE = run_cell.__module__


def worker_count(settings: StudySettings) -> int:
    study, trainer = settings.study, settings.trainer
    if isinstance(study.workers, int):
        return study.workers
    if study.launcher == "slurm":
        return SLURM_JOBS
    if not trainer.on_gpu:
        return max(1, min(usable_cores(), MOST_CPU_WORKERS) // trainer.processes_per_node)
    return (
        1
        if isinstance(trainer.devices, tuple)
        else cuda_device_count() // trainer.processes_per_node
    )


def worker_environment(trainer: TrainerSettings, index: int, workers: int) -> dict[str, str]:
    """One worker's share of the cores and the GPUs."""
    devices = trainer.processes_per_node
    threads = os.environ.get("OMP_NUM_THREADS", str(max(1, usable_cores() // (workers * devices))))
    environment = {"OMP_NUM_THREADS": threads, "PYTHONPATH": python_path()}
    if trainer.on_gpu and not isinstance(trainer.devices, tuple):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",") if visible else list(map(str, range(cuda_device_count())))
        mine = (names[(index * devices + offset) % len(names)] for offset in range(devices))
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(mine)
    return environment


def _worker(settings: StudySettings, index: int, count: int) -> Worker:
    launcher = settings.study.launcher
    environment = {} if launcher == "slurm" else worker_environment(settings.trainer, index, count)
    return Child(environment) if launcher == "local" else SubmititWorker(settings, environment)


@dataclass(frozen=True)
class Attempt:
    """`error` is None if the cell finished."""

    error: str | None
    seconds: float


class Runner(ExitStack):
    """Its workers last from one stage to the next, so that each imports torch once."""

    def __init__(self, settings: StudySettings) -> None:
        super().__init__()
        self.settings, self.count = settings, worker_count(settings)
        self._workers: list[Worker] = []

    def run(self, cells: Sequence[Cell], stage: str) -> dict[Path, Attempt]:
        """Run those that are not finished, in order. Returns how each went, by its folder."""
        if not (pending := unfinished(cells)):
            return {}
        log.info("%s: %d of %d cells to run.", stage, len(pending), len(cells))
        if self.count > 1 or self.settings.study.launcher != "local":
            return self._on_workers(pending, stage)
        attempts = {}
        for number, cell in enumerate(pending, 1):
            log.info("Cell %d of %d: %s", number, len(pending), cell.folder.name)
            start = monotonic()
            with messages_into(cell.folder / "log.txt"):
                attempts[cell.folder] = Attempt(run_cell(cell.settings), monotonic() - start)
        return attempts

    def _on_workers(self, pending: list[Cell], stage: str) -> dict[Path, Attempt]:
        for index in range(len(self._workers), min(self.count, len(pending))):
            self._workers.append(worker := _worker(self.settings, index, self.count))
            self.callback(worker.close)
        attempts, running = {}, dict[Worker, tuple[Cell, float]]()
        with (
            interruptible(self._workers) as pause,
            progress_bar(stage, len(pending), "cells") as bar,
        ):
            while pending or running:
                for worker in (x for x in self._workers if x not in running or x.done()):
                    if worker in running:
                        cell, start = running.pop(worker)
                        attempts[cell.folder] = Attempt(_error_of(worker), monotonic() - start)
                        bar.update()
                    if pending:
                        cell = pending.pop(0)
                        try:
                            worker.start(f"{CELL_MODULE}:run_cell_into_its_log", cell.settings)
                            running[worker] = cell, monotonic()
                        except RuntimeError as error:  # The queue refused the job.
                            attempts[cell.folder] = Attempt(str(error), 0.0)
                pause()
        return attempts


def _error_of(worker: Worker) -> str | None:
    try:
        return worker.result()
    except RuntimeError as error:  # The base of submitit's errors, and of ours.
        return f"{error} See log.txt in its folder."


def unfinished(cells: Sequence[Cell]) -> list[Cell]:
    # Two arms share a folder if one's keys only repeat the other's defaults.
    return list({cell.folder: cell for cell in cells if not cell.finished}.values())
