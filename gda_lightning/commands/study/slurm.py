"""Runs a study's trials as submitit jobs.

A job imports this module before it sets its environment, so the module must not import torch.
"""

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

JOB_VARIABLES = ("SLURM_", "SLURMD_", "SRUN_CPUS_PER_TASK", "SUBMITIT_", "CUDA_VISIBLE_DEVICES")
CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")  # sbatch itself needs these.


def _outside_this_job() -> AbstractContextManager[None]:
    """Hide the submitting job's tasks, memory and GPUs, which a new job's srun would inherit.

    submitit's `clean_env` would also remove the cluster's variables, and the user's SBATCH_*.
    """
    names = (
        name
        for name in os.environ
        if name.startswith(JOB_VARIABLES) and not name.startswith(CLUSTER_VARIABLES)
    )
    return environment(dict.fromkeys(names) if "SLURM_JOB_ID" in os.environ else {})


def _run_in_job(variables: dict[str, str], needs_gpu: bool, function: str, arguments: bytes) -> Any:
    os.environ.update(variables)
    if needs_gpu and not hardware.cuda_device_count():
        why = (
            hardware.this_machine().gpu_problem
            or "Check study.slurm.partition, or use study.slurm.gpus=0."
        )
        return RunError(f"the trial is sized for a GPU, and its job has none that is usable. {why}")
    sys.path += [os.getcwd()]  # The arguments may hold a user's own classes.
    return pkgutil.resolve_name(function)(*pickle.loads(arguments))


class SubmititWorker:
    """A worker that submits each call as a job of one task, which starts the trial's ranks."""

    def __init__(self, settings: StudySettings, variables: dict[str, str]) -> None:
        submitit, slurm = import_extra("submitit", "study.launcher"), settings.study.slurm
        cluster = "slurm" if settings.study.launcher == "slurm" else "local"
        try:
            self.executor = submitit.AutoExecutor(settings.folder / "jobs", cluster)
        except RuntimeError as error:
            raise InputError(f"study.launcher=slurm cannot be used here: {error}") from error
        parameters: dict[str, Any] = {
            "timeout_min": slurm.minutes,
            "cpus_per_task": slurm.cpus,
            "name": "gda",
        }
        if cluster == "slurm":
            parameters |= {"mem_gb": slurm.memory_gb, "gpus_per_node": slurm.gpus or None}
            parameters |= {"slurm_partition": slurm.partition, "slurm_account": slurm.account}
            # Some versions of srun do not inherit it from sbatch.
            parameters["slurm_srun_args"] = [f"--cpus-per-task={slurm.cpus}"]
            if not slurm.gpus:  # A node may show GPUs that the job did not ask for.
                variables = variables | {"CUDA_VISIBLE_DEVICES": ""}
        given = {name: value for name, value in parameters.items() if value is not None}
        self.executor.update_parameters(**given)
        self.variables, self.needs_gpu = variables, settings.trainer.on_gpu
        self.job: Any = None

    def start(self, function: str, *arguments: Any) -> None:
        call = self.variables, self.needs_gpu, function, pickle.dumps(arguments)
        with _outside_this_job():
            self.job = self.executor.submit(_run_in_job, *call)

    def done(self) -> bool:
        return self.job is None or self.job.done()

    def result(self) -> Any:
        result = self.job.result()
        # The job returns this error, since submitit would report a raised one as a traceback.
        if isinstance(result, RunError):
            raise result
        return result

    def close(self) -> None:
        if not self.done():
            self.job.cancel()
        self.job = None

    interrupt = close
