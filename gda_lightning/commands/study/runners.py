"""Runs a study's trials: in this process, in child processes, or as submitit jobs."""

import logging
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from gda_lightning.commands.study.config import StudySettings
from gda_lightning.commands.study.slurm import SubmititWorker
from gda_lightning.commands.study.trial import Trial, unfinished
from gda_lightning.commands.train.summary import summary
from gda_lightning.engine.children import Child, Worker, interruptible, python_path
from gda_lightning.engine.config import TrainerSettings
from gda_lightning.engine.console import messages_into, progress_bar, show_messages
from gda_lightning.engine.hardware import cuda_device_count, usable_cores
from gda_lightning.engine.reuse import start_reusing
from gda_lightning.errors import InputError, RunError, counted
from gda_lightning.run.config import RunSettings
from gda_lightning.run.launch import on_each_rank

log = logging.getLogger(__name__)
MAX_CPU_WORKERS = 8  # Each holds about 1 GB.
DEFAULT_SLURM_JOBS = 32


def run_trial(settings: RunSettings) -> str | None:
    """Train in this process. Return why the trial failed, or None if it finished."""
    show_messages()
    try:
        finished = on_each_rank("gda_lightning.commands.train.command:train", settings)
        log.info("%s", "\n".join(summary(finished.results, finished.folder)))
    except (InputError, RunError) as error:
        return str(error)
    except Exception as error:  # Whatever it is, the other trials should still run.
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    return None


def run_trial_in_worker(settings: RunSettings) -> str | None:
    """Send all output of this process to the trial's log.txt, and then run the trial."""
    settings.folder.mkdir(parents=True, exist_ok=True)
    with (settings.folder / "log.txt").open("ab") as file:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(file.fileno(), stream.fileno())
    start_reusing()
    return run_trial(settings)


def worker_count(settings: StudySettings) -> int:
    """Return how many trials run at a time."""
    study, trainer = settings.study, settings.trainer
    if isinstance(study.workers, int):
        return study.workers
    if study.launcher == "slurm":
        return DEFAULT_SLURM_JOBS
    if not trainer.on_gpu:
        return max(1, min(usable_cores(), MAX_CPU_WORKERS) // trainer.processes_per_node)
    if isinstance(trainer.devices, tuple):  # Every trial would take the same listed GPUs.
        return 1
    return cuda_device_count() // trainer.processes_per_node


def worker_environment(trainer: TrainerSettings, index: int, workers: int) -> dict[str, str]:
    """Return the variables that give one worker its part of the cores and the GPUs."""
    devices = trainer.processes_per_node
    threads = os.environ.get("OMP_NUM_THREADS", str(max(1, usable_cores() // (workers * devices))))
    environment = {"OMP_NUM_THREADS": threads, "PYTHONPATH": python_path()}
    if trainer.on_gpu and not isinstance(trainer.devices, tuple):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",") if visible else list(map(str, range(cuda_device_count())))
        assigned = (names[(index * devices + offset) % len(names)] for offset in range(devices))
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(assigned)
    return environment


def _new_worker(settings: StudySettings, index: int, workers: int) -> Worker:
    if settings.study.launcher == "slurm":
        return SubmititWorker(settings, {})
    environment = worker_environment(settings.trainer, index, workers)
    if settings.study.launcher == "local":
        return Child(environment)
    return SubmititWorker(settings, environment)


def _error_of(worker: Worker) -> str | None:
    try:
        return worker.result()
    except RuntimeError as error:  # This is the base of submitit's errors, and of ours.
        return f"{error} See log.txt in its folder."


@dataclass(frozen=True)
class Attempt:
    """How one try at a trial went. `error` is None if the trial finished."""

    error: str | None
    seconds: float


class TrialRunner(ExitStack):
    """Runs trials on workers that last for the whole study, so that each imports torch once."""

    def __init__(self, settings: StudySettings) -> None:
        super().__init__()
        self.settings, self.max_workers = settings, worker_count(settings)
        self._workers: list[Worker] = []

    def run(self, trials: Sequence[Trial], stage: str) -> dict[Path, Attempt]:
        """Run the unfinished trials in order, and return how each went, by its folder."""
        pending = unfinished(trials)
        if not pending:
            return {}
        log.info("%s: %s to run.", stage, counted(len(pending), "trial"))
        if self.max_workers > 1 or self.settings.study.launcher != "local":
            return self._run_on_workers(pending, stage)
        attempts = {}
        for number, trial in enumerate(pending, 1):
            log.info("Trial %d of %d: %s", number, len(pending), trial.folder.name)
            start = monotonic()
            with messages_into(trial.folder / "log.txt"):
                attempts[trial.folder] = Attempt(run_trial(trial.settings), monotonic() - start)
        return attempts

    def _run_on_workers(self, pending: list[Trial], stage: str) -> dict[Path, Attempt]:
        for index in range(len(self._workers), min(self.max_workers, len(pending))):
            worker = _new_worker(self.settings, index, self.max_workers)
            self._workers.append(worker)
            self.callback(worker.close)
        attempts = {}
        running: dict[Worker, tuple[Trial, float]] = {}
        with (
            interruptible(self._workers) as pause,
            progress_bar(stage, len(pending), "trials") as bar,
        ):
            while pending or running:
                for worker in (x for x in self._workers if x not in running or x.done()):
                    if worker in running:
                        trial, start = running.pop(worker)
                        attempts[trial.folder] = Attempt(_error_of(worker), monotonic() - start)
                        bar.update()
                    if pending:
                        trial = pending.pop(0)
                        try:
                            worker.start(f"{__name__}:run_trial_in_worker", trial.settings)
                            running[worker] = trial, monotonic()
                        except RuntimeError as error:  # The queue refused the job.
                            attempts[trial.folder] = Attempt(str(error), 0.0)
                pause()
        return attempts
