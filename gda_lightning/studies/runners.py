"""Runs a study's cells: in this process, in child processes, or as submitit jobs."""

import logging
import os
import pickle
import pkgutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gda_lightning.errors import InputError, import_extra
from gda_lightning.settings.study import StudySettings
from gda_lightning.studies.cell import run_cell
from gda_lightning.studies.plan import Cell
from gda_lightning.system.children import Child, Worker, python_path, supervised
from gda_lightning.system.console import progress_bar
from gda_lightning.system.devices import TrainerSettings
from gda_lightning.system.hardware import cuda_device_count, usable_cores

log = logging.getLogger(__name__)
MOST_CPU_WORKERS = 8  # Each holds about 1 GB.
SLURM_JOBS = 32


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


def _call(environment: dict[str, str], function: str, arguments: bytes) -> Any:
    os.environ.update(environment)
    sys.path += [os.getcwd()]  # The arguments may hold a user's own classes.
    return pkgutil.resolve_name(function)(*pickle.loads(arguments))


class _SubmititWorker:
    """Each call is a job of one task, which starts the cell's ranks itself."""

    def __init__(self, settings: StudySettings, environment: dict[str, str]) -> None:
        submitit, slurm = import_extra("submitit", "study.launcher"), settings.study.slurm
        cluster = "slurm" if settings.study.launcher == "slurm" else "local"
        try:
            self.executor = submitit.AutoExecutor(settings.folder / "jobs", cluster)
        except RuntimeError as error:
            raise InputError(f"study.launcher=slurm cannot be used here: {error}") from error
        asked = {"timeout_min": slurm.minutes, "cpus_per_task": slurm.cpus, "name": "gda"}
        if cluster == "slurm":
            asked |= {"mem_gb": slurm.memory_gb, "gpus_per_node": slurm.gpus or None}
            asked |= {"slurm_partition": slurm.partition, "slurm_account": slurm.account}
        self.executor.update_parameters(**{key: x for key, x in asked.items() if x is not None})
        self.environment = environment
        self.job: Any = None

    def start(self, function: str, *arguments: Any) -> None:
        self.job = self.executor.submit(_call, self.environment, function, pickle.dumps(arguments))

    def done(self) -> bool:
        return self.job is None or self.job.done()

    def result(self) -> Any:
        return self.job.result()

    def close(self) -> None:
        if not self.done():
            self.job.cancel()
        self.job = None

    interrupt = close


def _worker(settings: StudySettings, index: int, count: int) -> Worker:
    launcher = settings.study.launcher
    environment = {} if launcher == "slurm" else worker_environment(settings.trainer, index, count)
    return Child(environment) if launcher == "local" else _SubmititWorker(settings, environment)


def _run_on(workers: list[Worker], pending: list[Cell], stage: str) -> dict[Path, str | None]:
    failures, running = {}, dict[Worker, Cell]()
    with supervised(workers) as pause, progress_bar(stage, len(pending), "cells") as bar:
        while pending or running:
            for worker in (x for x in workers if x.done() or x not in running):
                try:
                    if cell := running.pop(worker, None):
                        bar.update()
                        failures[cell.folder] = worker.result()
                    elif pending:
                        cell = pending.pop(0)
                        worker.start(
                            "gda_lightning.studies.cell:run_cell_into_its_log", cell.settings
                        )
                        running[worker] = cell
                except RuntimeError as error:  # The base of submitit's errors, and of ours.
                    assert cell
                    failures[cell.folder] = f"{error} See log.txt in its folder."
            pause()
    return failures


def run_cells(cells: Sequence[Cell], settings: StudySettings, stage: str) -> dict[Path, str | None]:
    """Run those that are not finished. Returns why each that failed did, by its folder."""
    # Two arms share a folder if one's keys only repeat the other's defaults.
    pending = list({cell.folder: cell for cell in cells if not cell.finished}.values())
    count, failures = min(worker_count(settings), len(pending)), {}
    log.info("%s: %d of %d cells to run.", stage, len(pending), len(cells))
    if count > 1 or (count and settings.study.launcher != "local"):
        return _run_on([_worker(settings, index, count) for index in range(count)], pending, stage)
    for number, cell in enumerate(pending, 1):
        log.info("Cell %d of %d: %s", number, len(pending), cell.folder.name)
        failures[cell.folder] = run_cell(cell.settings)
    return failures
