"""Runs a command in this process, or in one process per device. The parent needs no torch."""

import logging
import pkgutil
from typing import Any

from gda_lightning.errors import InputError, file_faults_as_input
from gda_lightning.files.results import Finished
from gda_lightning.settings.certify import CertifySettings
from gda_lightning.settings.run import RunSettings
from gda_lightning.system.console import log, show_messages
from gda_lightning.system.launch import launch, launched_rank, launched_world_size


def on_this_rank(function: str, settings: RunSettings, log_level: int | None = None) -> Any:
    if log_level is not None:
        log.setLevel(logging.ERROR if launched_rank() else log_level)
        show_messages()
    work = pkgutil.resolve_name(f"{__package__}.{function}")
    from gda_lightning.runtime.ranks import Ranks
    from gda_lightning.runtime.trainers import quiet_lightning

    with quiet_lightning(), file_faults_as_input():
        results = work(settings, ranks := Ranks(settings.trainer))
        ranks.leave()
    return results


def _on_each_rank(function: str, settings: RunSettings) -> Finished:
    per_node, nodes = settings.trainer.processes_per_node, settings.trainer.num_nodes
    launched, folder = launched_world_size(), settings.folder
    if launched is None and nodes > 1:
        raise InputError(
            f"trainer.num_nodes={nodes} needs torchrun or srun to start the processes."
        )
    if launched not in (None, per_node * nodes):
        raise InputError(
            f"the launcher started {launched} process(es), but trainer.devices x "
            f"trainer.num_nodes is {per_node} x {nodes}. Make them agree."
        )
    if launched is None and per_node > 1:
        job = function, settings, log.getEffectiveLevel()
        return Finished(folder, launch(per_node, f"{__name__}:on_this_rank", *job))
    return Finished(folder, on_this_rank(function, settings))


def train(settings: RunSettings) -> Finished:
    return _on_each_rank("train:train", settings)


def sample(settings: RunSettings) -> Finished:
    return _on_each_rank("sample:sample", settings)


def certify(settings: CertifySettings) -> Finished:
    if settings.route == "split":
        return _on_each_rank("certify:certify", settings)
    from gda_lightning.workflows.sensitivity import certify_by_sensitivity

    return certify_by_sensitivity(settings)
