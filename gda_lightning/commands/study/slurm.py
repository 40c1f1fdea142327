"""A study's cells as submitit jobs."""

import os
import pickle
import pkgutil
import sys
from contextlib import AbstractContextManager
from typing import Any

from gda_lightning.commands.study.config import StudySettings
from gda_lightning.engine import hardware
from gda_lightning.engine.process import environment
from gda_lightning.errors import InputError, RunError, import_extra

OF_A_JOB = ("SLURM_", "SLURMD_", "SRUN_CPUS_PER_TASK", "SUBMITIT_", "CUDA_VISIBLE_DEVICES")
OF_THE_CLUSTER = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")  # sbatch itself needs these.


def _outside_this_job() -> AbstractContextManager[None]:
    """A job's srun would take the submitting job's tasks, memory and GPUs for its own.

    submitit's `clean_env` also removes the cluster's variables, and the user's SBATCH_*.
    """
    names = (x for x in os.environ if x.startswith(OF_A_JOB) and not x.startswith(OF_THE_CLUSTER))
    return environment(dict.fromkeys(names) if "SLURM_JOB_ID" in os.environ else {})


def _call(variables: dict[str, str], needs_gpu: bool, function: str, arguments: bytes) -> Any:
    os.environ.update(variables)
    if needs_gpu and not hardware.cuda_device_count():
        why = (
            hardware.this_machine().gpu_problem
            or "Check study.slurm.partition, or use study.slurm.gpus=0."
        )
        return RunError(f"the cell is sized for a GPU, and its job has none that is usable. {why}")
    sys.path += [os.getcwd()]  # The arguments may hold a user's own classes.
    return pkgutil.resolve_name(function)(*pickle.loads(arguments))


class SubmititWorker:
    """Each call is a job of one task, which starts the cell's ranks itself."""

    def __init__(self, settings: StudySettings, variables: dict[str, str]) -> None:
        submitit, slurm = import_extra("submitit", "study.launcher"), settings.study.slurm
        cluster = "slurm" if settings.study.launcher == "slurm" else "local"
        try:
            self.executor = submitit.AutoExecutor(settings.folder / "jobs", cluster)
        except RuntimeError as error:
            raise InputError(f"study.launcher=slurm cannot be used here: {error}") from error
        asked: dict[str, Any] = {
            "timeout_min": slurm.minutes,
            "cpus_per_task": slurm.cpus,
            "name": "gda",
        }
        if cluster == "slurm":
            asked |= {"mem_gb": slurm.memory_gb, "gpus_per_node": slurm.gpus or None}
            asked |= {"slurm_partition": slurm.partition, "slurm_account": slurm.account}
            # Some versions of srun do not inherit it from sbatch.
            asked["slurm_srun_args"] = [f"--cpus-per-task={slurm.cpus}"]
            if not slurm.gpus:  # A node may show GPUs that the job did not ask for.
                variables = variables | {"CUDA_VISIBLE_DEVICES": ""}
        self.executor.update_parameters(**{key: x for key, x in asked.items() if x is not None})
        self.variables, self.needs_gpu = variables, settings.trainer.on_gpu
        self.job: Any = None

    def start(self, function: str, *arguments: Any) -> None:
        call = self.variables, self.needs_gpu, function, pickle.dumps(arguments)
        with _outside_this_job():
            self.job = self.executor.submit(_call, *call)

    def done(self) -> bool:
        return self.job is None or self.job.done()

    def result(self) -> Any:
        if isinstance(found := self.job.result(), RunError):  # Raised, it would be a traceback.
            raise found
        return found

    def close(self) -> None:
        if not self.done():
            self.job.cancel()
        self.job = None

    interrupt = close
