"""Runs a command in this process, or in one process per device. The parent needs no torch."""

import logging
import os
import pkgutil
from typing import Any

from gda_lightning.engine import srun
from gda_lightning.engine.console import log, show_messages
from gda_lightning.engine.hardware import unusable_gpus_hidden
from gda_lightning.engine.launch import launch, launched_rank, launched_world_size
from gda_lightning.engine.memory import DEFAULT_ADVICE, memory_advice
from gda_lightning.errors import InputError, counted, file_faults_as_input
from gda_lightning.run.config import RunSettings
from gda_lightning.store.results import Finished


def on_this_rank(function: str, settings: RunSettings, log_level: int | None = None) -> Any:
    if log_level is not None:
        log.setLevel(logging.ERROR if launched_rank() else log_level)
        show_messages()
    work = pkgutil.resolve_name(function)
    from gda_lightning.engine.ranks import Ranks
    from gda_lightning.engine.trainers import quiet_lightning

    with (
        quiet_lightning(),
        file_faults_as_input(),
        unusable_gpus_hidden(),
        memory_advice("The run stopped", DEFAULT_ADVICE),
    ):
        results = work(settings, ranks := Ranks(settings.trainer))
        ranks.leave()
    return results


def _check_launcher(per_node: int, nodes: int) -> None:
    """Refuse a wrong number of processes, since missing ones would be awaited for hours."""
    launched, with_srun = launched_world_size(), srun.command_for(nodes, per_node)
    if launched is None and nodes > 1:
        raise InputError(
            f"trainer.num_nodes={nodes} needs torchrun or srun to start the processes. With "
            f"SLURM, put this before the command: {with_srun}"
        )
    step = None if "LOCAL_RANK" in os.environ else srun.step()
    even = str(per_node) if nodes == 1 else f"{per_node}(x{nodes})"
    if step and step.tasks_by_node != even:
        raise InputError(
            f"srun started {step.tasks} tasks on {counted(step.nodes, 'node')}, as "
            f"{step.tasks_by_node}, but trainer.devices={per_node} and trainer.num_nodes={nodes}. "
            f"Give the keys that match, or use: {with_srun}"
        )
    if launched not in (None, per_node * nodes):
        raise InputError(
            f"the launcher started {counted(launched or 0, 'process', 'processes')}, but "
            f"trainer.devices x trainer.num_nodes is {per_node} x {nodes}. Make them agree."
        )


def on_each_rank(function: str, settings: RunSettings) -> Finished:
    """Call "module:function" with the settings and the `Ranks`, in one process per device."""
    per_node, launched = settings.trainer.processes_per_node, launched_world_size()
    folder = settings.folder
    _check_launcher(per_node, settings.trainer.num_nodes)
    if launched is None and (tasks := srun.unused_tasks()) > per_node:
        log.info("SLURM gave this job %d tasks, and trainer.devices uses %d.", tasks, per_node)
    if launched is None and per_node > 1:
        job = function, settings, log.getEffectiveLevel()
        return Finished(folder, launch(per_node, f"{__name__}:on_this_rank", *job))
    return Finished(folder, on_this_rank(function, settings))
