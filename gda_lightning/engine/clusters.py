"""Tells Lightning how this process was started."""

import os
import signal
from typing import Any

from lightning_fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

FIRST_PORT, PORTS_PER_JOB, JOBS_APART = 15_000, 10, 1500  # All below Linux's ephemeral ports.


class _Step(SLURMEnvironment):
    """Lightning's own describes the whole job, and refuses `srun --ntasks`."""

    def __init__(self) -> None:
        self.auto_requeue, self.requeue_signal = False, signal.SIGUSR1

    @property
    def main_address(self) -> str:
        first = self.resolve_root_node_address(os.environ["SLURM_STEP_NODELIST"])
        return os.environ.get("MASTER_ADDR", first)

    @property
    def main_port(self) -> int:
        job, step = (int(os.environ[name]) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
        own = FIRST_PORT + job % JOBS_APART * PORTS_PER_JOB + step % PORTS_PER_JOB
        return int(os.environ.get("MASTER_PORT", own))

    def world_size(self) -> int:
        return int(os.environ["SLURM_STEP_NUM_TASKS"])

    def validate_settings(self, *_: Any, **__: Any) -> None:
        """The run has compared them with the step's."""


def cluster_environment(world_size: int) -> ClusterEnvironment:
    if world_size > 1 and TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    if world_size > 1 and "LOCAL_RANK" not in os.environ:
        return _Step()
    return LightningEnvironment()
