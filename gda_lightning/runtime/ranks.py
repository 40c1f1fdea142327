"""This process's place among the run's processes, and the Trainers that it builds."""

import inspect
import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from lightning_fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch.nn.parallel import DistributedDataParallel

from gda_lightning.errors import InputError
from gda_lightning.integrity import checksum, intact, seal
from gda_lightning.runtime.hardware import resolve_devices
from gda_lightning.storage import atomic, locked, read_json

T = TypeVar("T")
# The other ranks wait while rank 0 downloads a pool, which outlasts the default half hour.
COLLECTIVE_TIMEOUT = timedelta(hours=24)
BYTES_PER_MESSAGE = 2**26
SHARED_WITH_GENERATORS = ("accelerator", "devices", "num_nodes", "benchmark", "deterministic")
# The last bucket cannot overlap the backward pass. At DDP's 25, it is 40% of ResNet18's weights.
BUCKET_MEGABYTES = 10


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's tips, and advice about choices that are made on purpose here."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for message in (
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


def resolve_precision(trainer: Mapping[str, Any]) -> str:
    if (precision := trainer.get("precision", "32-true")) != "auto":
        return str(precision)
    if resolve_devices(trainer)[0] == "cpu":
        return "32-true"
    return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"


def _buffer_switch() -> str:
    """Whether DDP sends its buffers at each step. Later versions of torch renamed it."""
    renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    return "forward_sync_buffers" if renamed else "broadcast_buffers"


class Ranks:
    """Joins the process group, if there are several processes, and builds Trainers on it."""

    def __init__(self, trainer: Mapping[str, Any] | None = None) -> None:
        self.settings = {"accelerator": "auto", "devices": 1, "num_nodes": 1, **(trainer or {})}
        self.accelerator, per_node = resolve_devices(self.settings)
        self.world_size: int = per_node * self.settings["num_nodes"]
        trial = self.trainer()
        self.device = trial.strategy.root_device
        self.rank, self.leads_its_node = 0, trial.local_rank == 0
        self.several_nodes: bool = self.settings["num_nodes"] > 1
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        if self.world_size > 1:
            trial.strategy.setup_environment()
            self.rank = dist.get_rank()

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def _environment(self) -> ClusterEnvironment:
        if self.world_size > 1 and TorchElasticEnvironment.detect():
            return TorchElasticEnvironment()
        if self.world_size > 1 and "LOCAL_RANK" not in os.environ:
            return SLURMEnvironment(auto_requeue=False)
        return LightningEnvironment()

    def trainer(
        self, for_generator: bool = False, several_optimizers: bool = False, **arguments: Any
    ) -> Trainer:
        """A Trainer with the user's `trainer.*`. Generators take its devices only, in float32."""
        settings = {**self.settings, "accelerator": self.accelerator}
        if for_generator:
            settings = {key: x for key, x in settings.items() if key in SHARED_WITH_GENERATORS}
        elif settings.get("precision") == "auto":
            settings["precision"] = resolve_precision(settings)
        if self.accelerator == "cuda" and not settings.get("deterministic"):
            settings.setdefault("benchmark", True)  # Shapes repeat, so cuDNN's search pays off.
        settings.pop("strategy", None)
        if self.world_size > 1:
            settings["strategy"] = DDPStrategy(
                timeout=COLLECTIVE_TIMEOUT,
                find_unused_parameters=several_optimizers,
                bucket_cap_mb=BUCKET_MEGABYTES,
                gradient_as_bucket_view=not several_optimizers,
                # A classifier trains on each batch's statistics, and is evaluated with rank 0's.
                **{_buffer_switch(): for_generator},  # type: ignore[arg-type]
            )
        fixed = {
            "plugins": [self._environment()],
            "logger": False,
            "max_epochs": 1,
            "limit_val_batches": 0,
            "num_sanity_val_steps": 0,
            "enable_checkpointing": False,
            "enable_progress_bar": False,
            "enable_model_summary": False,
        }
        try:
            return Trainer(**{**fixed, **settings, **arguments})
        except (MisconfigurationException, ValueError, TypeError) as error:
            raise InputError(f"Lightning refuses the trainer settings: {error}") from error

    def share(self, value: T) -> T:
        """Rank 0's value, on every rank."""
        box = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def read_json(self, file: Path) -> dict[str, Any]:
        """Rank 0's file, on every rank."""
        return self.share(read_json(file) if self.leads else {})

    def gather(self, value: T) -> list[T]:
        """Each rank's value, on every rank."""
        values = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value)
        return values

    def distribute(self, path: Path) -> None:
        """Give rank 0's file to the nodes that do not share its disk."""
        self.barrier()
        if not self.several_nodes:
            return
        mine = checksum(path) if self.leads_its_node and path.exists() else None
        lacking = self.share(mine) != mine and self.leads_its_node
        if any(self.gather(lacking)):
            with ExitStack() as stack:
                source = stack.enter_context(path.open("rb")) if self.leads else None
                draft = stack.enter_context(atomic(path)) if lacking else None
                target = stack.enter_context(draft.open("wb")) if draft else None
                while piece := self.share(source.read(BYTES_PER_MESSAGE) if source else b""):
                    if target:
                        target.write(piece)
        self.barrier()

    def barrier(self) -> None:
        if self.world_size > 1:
            dist.all_reduce(flag := torch.zeros(1, device=self.device))
            flag.item()  # NCCL returns before the others arrive, unless the result is read.

    @contextmanager
    def leader_first(self) -> Iterator[None]:
        """Let rank 0 fill the cache, then the others read it."""
        if not self.leads:
            self.barrier()
        yield
        if self.leads:
            self.barrier()

    @contextmanager
    def owning(self, entry: Path) -> Iterator[None]:
        """Work together on a cache entry while other runs wait."""
        with locked(entry) if self.leads else nullcontext():
            self.barrier()
            yield
            self.barrier()

    @contextmanager
    def making(self, file: Path) -> Iterator[bool]:
        """Yield whether rank 0 must write this cache entry. Afterwards every node has it."""
        with self.owning(file):
            missing = not self.share(self.leads and intact(file))
            yield missing
            if missing and self.leads:
                seal(file)
            self.distribute(file)

    def leave(self) -> None:
        if self.world_size > 1:
            self.barrier()
            dist.destroy_process_group()
