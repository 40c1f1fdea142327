"""What each of a run's processes does."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gda_lightning.datamodules.mixing import MixPlan
from gda_lightning.datamodules.splits import Dataset
from gda_lightning.errors import InputError
from gda_lightning.files.storage import FORMAT, write_json
from gda_lightning.networks.pretrained import activates_in_batch_norm
from gda_lightning.quality.features import Features
from gda_lightning.runtime.loggers import wandb_logger
from gda_lightning.runtime.ranks import Ranks
from gda_lightning.runtime.trainers import quiet_lightning
from gda_lightning.settings import Config
from gda_lightning.system.console import show_messages
from gda_lightning.system.launch import launched_rank, serve
from gda_lightning.workflows.certify import certify
from gda_lightning.workflows.recipe import build_classifier, read_data
from gda_lightning.workflows.run import Run
from gda_lightning.workflows.run_folder import RESULTS, claimed
from gda_lightning.workflows.sample import sample
from gda_lightning.workflows.soundness import check_origins, two_parts
from gda_lightning.workflows.sources import open_source
from gda_lightning.workflows.stability import plan_swaps
from gda_lightning.workflows.synthesis import check_can_supply
from gda_lightning.workflows.train import train

log = logging.getLogger("gda_lightning.worker")


def _check_training(config: Config, data: Dataset, world_size: int) -> None:
    if "library" in config["model"]:
        network = build_classifier(config, data).network  # Fetches its weights.
        if config["trainer"]["sync_batchnorm"] and activates_in_batch_norm(network):
            raise InputError(
                f"trainer.sync_batchnorm would drop the activations of {config['model']['name']}, "
                "which sit in its BatchNorm layers. Use trainer.sync_batchnorm=false."
            )
    sizes = len(data.train), config["mG"], config["batch_size"]
    plan = MixPlan(*sizes, None, 0, full_batches=config["steps"] is not None)
    plan.check_shares(world_size, at_least=2)  # BatchNorm needs two.
    plan_swaps(data, config["stability"]["swaps"], config["seed"])


def _on_rank(verb: str, config: Config, ranks: Ranks) -> dict[str, Any]:
    # Everything that can refuse the input comes before the run's folder is touched.
    with ranks.leader_first():
        data, certifying = two_parts(config) if verb == "certify" else (read_data(config), None)
        source, features = open_source(config, data), None
        if source:
            check_can_supply(config, source, config["mG"])
        if certifying:
            check_origins(config, data, certifying, source)
        elif source:
            features = Features(config["quality"]["features"], ranks.device)
        if verb != "sample":
            _check_training(config, data, ranks.world_size)
    inputs = {"data": data.digest()}
    if certifying:
        inputs["certifying images"] = certifying.digest()
    if source:
        inputs["generator"] = source.identity
    file = Path(config["out"]) / RESULTS
    with ExitStack() as stack:
        if ranks.share(ranks.leads and stack.enter_context(claimed(verb, config, inputs))):
            log.info("This run is already finished.")
            return ranks.read_json(file)
        run = Run(config, data, ranks, features)
        if data.name == "files":
            log.info("%s", data.describe())
            for warning in data.overlaps():
                run.warn(warning)
        if ranks.leads and config["logger"] == "wandb":
            run.loggers.append(stack.enter_context(wandb_logger(run.out, config)))
        results = {
            "format": FORMAT,
            "data": data.name,
            "classes": data.classes,
            "generator": config["generator"]["name"],
            "m_S": len(data.train),
            "m_G": config["mG"],
            "seed": config["seed"],
            "world_size": ranks.world_size,
            "heldout_split": data.heldout_split,
        }
        if certifying:
            certify(run, source, certifying, results)
        else:
            (train if verb == "train" else sample)(run, source, results)
        if ranks.leads:
            write_json(file, {**results, "warnings": run.warnings, "versions": run.versions()})
        return ranks.read_json(file)


def work(verb: str, config: Config) -> dict[str, Any]:
    with quiet_lightning():
        ranks = Ranks(config["trainer"])
        results = _on_rank(verb, config, ranks)
        ranks.leave()
    return results


def _serve_job(job: dict[str, Any]) -> None:
    logging.getLogger("gda_lightning").setLevel(
        logging.ERROR if launched_rank() else job["log_level"]
    )
    show_messages()
    work(job["verb"], job["config"])


if __name__ == "__main__":
    serve(_serve_job)
