"""Runs a study's cells: in this process, in local workers, or as submitit jobs."""

import json
import logging
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

from gda_lightning.errors import InputError, import_extra
from gda_lightning.settings import Config
from gda_lightning.studies.plan import Cell
from gda_lightning.studies.worker import LOG, run_cell
from gda_lightning.system.console import progress_bar
from gda_lightning.system.hardware import cuda_device_count, resolve_devices, usable_cores
from gda_lightning.system.launch import POLL_SECONDS, let_save, python_path, stop
from gda_lightning.system.signals import Deferred, leave_as_signalled

log = logging.getLogger(__name__)
MOST_CPU_WORKERS = 8  # Each holds about 1 GB.
SLURM_JOBS = 32
ASK_SLURM_EVERY = 1  # seconds


def worker_count(config: Config) -> int:
    study = config["study"]
    if study["workers"] != "auto":
        return study["workers"]
    if study["launcher"] == "slurm":
        return SLURM_JOBS
    accelerator, devices = resolve_devices(config["trainer"])
    if accelerator == "cpu":
        return max(1, min(usable_cores(), MOST_CPU_WORKERS) // devices)
    return 1 if isinstance(config["trainer"]["devices"], list) else cuda_device_count() // devices


def slot_environment(trainer: Config, slot: int, slots: int) -> dict[str, str]:
    """One worker's share of the cores and the GPUs."""
    accelerator, devices = resolve_devices(trainer)
    threads = os.environ.get("OMP_NUM_THREADS", str(max(1, usable_cores() // (slots * devices))))
    environment = {"OMP_NUM_THREADS": threads, "PYTHONPATH": python_path()}
    if accelerator == "cuda" and not isinstance(trainer["devices"], list):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",") if visible else list(map(str, range(cuda_device_count())))
        mine = (names[(slot * devices + offset) % len(names)] for offset in range(devices))
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(mine)
    return environment


class _LocalSlot:
    def __init__(self, environment: dict[str, str]) -> None:
        self.environment = {**os.environ, **environment}
        self.process: subprocess.Popen[bytes] | None = None

    def run(self, cell: Cell) -> str | None:
        if self.process is None or self.process.poll() is not None:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "gda_lightning.studies.worker"],
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        assert self.process.stdin
        assert self.process.stdout
        with suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps(cell.config).encode() + b"\n")
            self.process.stdin.flush()
        if answer := self.process.stdout.readline():
            return json.loads(answer)
        return f"its process ended with status {self.process.wait()}. See {LOG} in its folder."

    def close(self) -> None:
        let_save(processes := [self.process] if self.process else [])
        stop(processes)


class _SubmititSlot:
    def __init__(self, config: Config, environment: dict[str, str]) -> None:
        study = config["study"]
        submitit, slurm = import_extra("submitit", "study.launcher"), study["slurm"]
        cluster = "slurm" if study["launcher"] == "slurm" else "local"
        try:
            self.executor = submitit.AutoExecutor(Path(config["out"], "jobs"), cluster)
        except RuntimeError as error:
            raise InputError(f"study.launcher=slurm cannot be used here: {error}") from error
        # One task, which starts the cell's ranks itself.
        asked = {"timeout_min": slurm["minutes"], "cpus_per_task": slurm["cpus"], "name": "gda"}
        if cluster == "slurm":
            asked |= {"mem_gb": slurm["memory_gb"], "gpus_per_node": slurm["gpus"] or None}
            asked |= {f"slurm_{key}": slurm[key] for key in ("partition", "account")}
        self.executor.update_parameters(**{key: x for key, x in asked.items() if x is not None})
        self.environment, self.closed = environment, threading.Event()

    def run(self, cell: Cell) -> str | None:
        try:
            job: Any = self.executor.submit(_run_job, cell.config, self.environment)
            while not job.done():
                if self.closed.wait(ASK_SLURM_EVERY):
                    job.cancel()
                    return "cancelled"
            return job.result()
        except RuntimeError as error:  # The base of submitit's errors.
            return f"its job failed: {error}"

    def close(self) -> None:
        self.closed.set()


def _run_job(config: Config, environment: dict[str, str]) -> str | None:
    os.environ.update(environment)
    return run_cell(config)


def _slot(config: Config, index: int, count: int) -> _LocalSlot | _SubmititSlot:
    launcher = config["study"]["launcher"]
    environment = {} if launcher == "slurm" else slot_environment(config["trainer"], index, count)
    return _LocalSlot(environment) if launcher == "local" else _SubmititSlot(config, environment)


def run_cells(cells: Sequence[Cell], config: Config, stage: str) -> dict[Path, str]:
    """Run those that are not finished. Returns why each that failed did, by its folder."""
    pending = [cell for cell in cells if not cell.finished]
    count, failures = min(worker_count(config), len(pending)), {}
    log.info("%s: %d of %d cells to run.", stage, len(pending), len(cells))
    if count <= 1 and config["study"]["launcher"] == "local":
        for number, cell in enumerate(pending, 1):
            log.info("Cell %d of %d: %s", number, len(pending), cell.folder.name)
            failures[cell.folder] = run_cell(cell.config)
    elif pending:
        slots = [_slot(config, index, count) for index in range(count)]
        free: queue.SimpleQueue[_LocalSlot | _SubmititSlot] = queue.SimpleQueue()
        for slot in slots:
            free.put(slot)

        def run(cell: Cell) -> None:
            slot = free.get()
            try:
                failures[cell.folder] = slot.run(cell)
            finally:
                free.put(slot)

        threads, deferred = ThreadPoolExecutor(count), Deferred()
        try:
            deferred.start()
            running = {threads.submit(run, cell) for cell in pending}
            with progress_bar(stage, len(pending), "cells") as bar:
                while running:
                    done, running = wait(running, POLL_SECONDS)
                    if deferred.number:
                        leave_as_signalled(deferred.number)
                    bar.update(len([future.result() for future in done]))
        finally:
            deferred.end()
            threads.shutdown(wait=False, cancel_futures=True)
            for slot in slots:
                slot.close()
            threads.shutdown()
    return {folder: reason for folder, reason in failures.items() if reason}
