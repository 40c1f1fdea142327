"""A study's cells as submitit jobs."""

import os
import pickle
import pkgutil
import sys
from typing import Any

from gda_lightning.errors import InputError, import_extra
from gda_lightning.settings.study import StudySettings


def _call(environment: dict[str, str], function: str, arguments: bytes) -> Any:
    os.environ.update(environment)
    sys.path += [os.getcwd()]  # The arguments may hold a user's own classes.
    return pkgutil.resolve_name(function)(*pickle.loads(arguments))


class SubmititWorker:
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
