"""From `trainer.*` to a Lightning Trainer that suits the hardware."""

import inspect
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch.nn.parallel import DistributedDataParallel

from gda_lightning.engine.clusters import cluster_environment
from gda_lightning.engine.config import FINDS_UNUSED, NOT_LIGHTNINGS, TrainerSettings
from gda_lightning.engine.private_api import disable_signal_handling
from gda_lightning.errors import InputError

# The other ranks wait while rank 0 downloads a pool, which outlasts the default half hour.
COLLECTIVE_TIMEOUT = timedelta(hours=24)
SHARED_WITH_GENERATORS = ("accelerator", "devices", "num_nodes", "benchmark", "deterministic")
# DDP sends gradients in buckets and must wait for the last. Its default of 25 MB is 40% of
# ResNet18's weights, which would leave little of the sending to overlap with the backward pass.
BUCKET_MEGABYTES = 10


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's tips, and advice about choices that are made on purpose here."""
    # Where both of Lightning's packages are imported, one speaks through the other's logger.
    names = "pytorch_lightning", "lightning_fabric", "lightning.pytorch", "lightning.fabric"
    loggers = list(map(logging.getLogger, names))
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for message in (
            r"GPU available but not used",
            r"The `srun` command is available on your system but is not used",
            r".*isinstance\(treespec, LeafSpec\)",
            r".*number of training batches.*is smaller than the logging interval",
            r".*`val_dataloader` but have no `validation_step`",
            r".*module\(s\) in eval mode at the start of training",
            r".*resuming from a checkpoint that ended before the epoch ended",
        ):
            warnings.filterwarnings("ignore", message)
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


def resolve_precision(trainer: TrainerSettings) -> int | str:
    """Decide `auto` from the device alone. A run's plan may still choose bfloat16 on a CPU."""
    if trainer.precision != "auto":
        return trainer.precision
    if not trainer.on_gpu:
        return "32-true"
    return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"


def _strategy(for_generator: bool, leaves_weights_unused: bool) -> DDPStrategy:
    renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    options: dict[str, Any] = {
        "find_unused_parameters": leaves_weights_unused,
        "bucket_cap_mb": BUCKET_MEGABYTES,
        "gradient_as_bucket_view": not leaves_weights_unused,
        # A classifier trains on each batch's statistics, and is evaluated with rank 0's.
        "forward_sync_buffers" if renamed else "broadcast_buffers": for_generator,
    }
    return DDPStrategy(timeout=COLLECTIVE_TIMEOUT, **options)


def build_trainer(
    given: TrainerSettings,
    for_generator: bool,
    several_optimizers: bool,
    **arguments: Any,
) -> Trainer:
    settings = {key: x for key, x in given.as_plain().items() if key not in NOT_LIGHTNINGS}
    settings["accelerator"] = given.device_type
    if for_generator:
        settings = {key: x for key, x in settings.items() if key in SHARED_WITH_GENERATORS}
        if settings.get("deterministic"):
            settings["deterministic"] = "warn"  # ADA's warp has no such gradient on a GPU.
    else:
        settings["precision"] = resolve_precision(given)
    if given.on_gpu and not settings.get("deterministic"):
        settings.setdefault("benchmark", True)  # Shapes repeat, so cuDNN's search pays off.
    settings["strategy"] = "auto"
    if given.world_size > 1:
        unused = several_optimizers or given.strategy == FINDS_UNUSED
        settings["strategy"] = _strategy(for_generator, unused)
    fixed = {
        "plugins": [cluster_environment(given.world_size)],
        "logger": False,
        "max_epochs": 1,
        "limit_val_batches": 0,
        "num_sanity_val_steps": 0,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    try:
        trainer = Trainer(**{**fixed, **settings, **arguments})
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"Lightning refuses the trainer settings: {error}") from error
    disable_signal_handling(trainer)
    return trainer
