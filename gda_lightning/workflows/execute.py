"""Runs a checked config: in this process, or in one process per device."""

import logging
from pathlib import Path
from typing import Any

from gda_lightning.errors import InputError, RunError
from gda_lightning.files.storage import read_json
from gda_lightning.report.summary import summarise
from gda_lightning.settings import Config
from gda_lightning.system.hardware import resolve_devices
from gda_lightning.system.launch import launch, launched_world_size
from gda_lightning.workflows.run_folder import RESULTS, default_folder

log = logging.getLogger(__name__)


def _processes_to_start(trainer: Config) -> int:
    """0 if this process is itself one of the run's."""
    per_node, nodes = resolve_devices(trainer)[1], trainer["num_nodes"]
    launched = launched_world_size()
    if launched is None and nodes > 1:
        raise InputError(
            f"trainer.num_nodes={nodes} needs torchrun or srun to start the processes."
        )
    if launched is None:
        return per_node if per_node > 1 else 0
    if launched != per_node * nodes:
        raise InputError(
            f"the launcher started {launched} process(es), but trainer.devices x "
            f"trainer.num_nodes is {per_node} x {nodes}. Make them agree."
        )
    return 0


def execute(verb: str, config: Config) -> dict[str, Any]:
    """Do the work unless it is done, and return the contents of its results.json."""
    if verb != "predict":  # That names its folder by what it reads.
        config["out"] = config["out"] or str(default_folder(verb, config))
    if verb == "predict":
        from gda_lightning.workflows.predict import predict

        results = predict(config)
    elif verb == "study":
        from gda_lightning.workflows.study import study

        results = study(config)
    elif config.get("route") == "sensitivity":
        from gda_lightning.workflows.sensitivity import certify_by_sensitivity

        results = certify_by_sensitivity(config)
    elif verb == "simulate":
        from gda_lightning.workflows.simulate import simulate

        results = simulate(config)
    elif count := _processes_to_start(config["trainer"]):
        job = {"verb": verb, "config": config, "log_level": log.getEffectiveLevel()}
        launch("gda_lightning.workflows.worker", job, count)
        results = read_json(Path(config["out"]) / RESULTS)
    else:
        from gda_lightning.workflows.worker import work

        results = work(verb, config)
    log.info("%s", summarise(verb, results, Path(config["out"])))
    if failed := results.get("failed"):
        raise RunError(f"{len(failed)} cell(s) failed. The same command tries them again.")
    return results
