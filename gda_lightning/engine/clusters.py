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

# Each job step gets a port of its own, below Linux's ephemeral ports.
FIRST_PORT = 15_000
PORTS_PER_JOB = 10
PORT_RANGES = 1500


class _SlurmStep(SLURMEnvironment):
    """One job step. Lightning's class describes the whole job, and refuses `srun --ntasks`."""

    def __init__(self) -> None:
        self.auto_requeue, self.requeue_signal = False, signal.SIGUSR1

    @property
    def main_address(self) -> str:
        first = self.resolve_root_node_address(os.environ["SLURM_STEP_NODELIST"])
        return os.environ.get("MASTER_ADDR", first)

    @property
    def main_port(self) -> int:
        job, step = (int(os.environ[name]) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
        default = FIRST_PORT + job % PORT_RANGES * PORTS_PER_JOB + step % PORTS_PER_JOB
        return int(os.environ.get("MASTER_PORT", default))

    def world_size(self) -> int:
        return int(os.environ["SLURM_STEP_NUM_TASKS"])

    def validate_settings(self, *_: Any, **__: Any) -> None:
        """Do nothing, since the run has already compared its settings with the step's."""


def cluster_environment(world_size: int) -> ClusterEnvironment:
    """Return the environment that matches torchrun, srun or our own launcher."""
    if world_size > 1 and TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    if world_size > 1 and "LOCAL_RANK" not in os.environ:
        return _SlurmStep()
    return LightningEnvironment()
