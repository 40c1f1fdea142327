"""This process's rank among the run's processes, and the messages between them."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist
from pytorch_lightning import Trainer

from gda_lightning.engine.config import TrainerSettings
from gda_lightning.engine.trainers import build_trainer
from gda_lightning.store.files import atomic, checksum, intact, locked, read_json, store_checksum
from gda_lightning.store.results import write_results

T = TypeVar("T")
BYTES_PER_MESSAGE = 2**26


class Ranks:
    """Joins the process group, if there are several processes, and builds Trainers on it."""

    def __init__(self, trainer: TrainerSettings | Mapping[str, Any] | None = None) -> None:
        if not isinstance(trainer, TrainerSettings):  # From a caller of `Generator.fit`.
            trainer = TrainerSettings.from_values(trainer or {}, "trainer.")
        self.settings = trainer
        self.world_size, self.several_nodes = self.settings.world_size, self.settings.num_nodes > 1
        probe = self.trainer()
        self.device = probe.strategy.root_device
        self.rank, self.leads_its_node = 0, probe.local_rank == 0
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        if self.world_size > 1:
            probe.strategy.setup_environment()
            self.rank = dist.get_rank()

    @property
    def leads(self) -> bool:
        """Whether this is rank 0, which writes the files."""
        return self.rank == 0

    def trainer(
        self, for_generator: bool = False, several_optimizers: bool = False, **arguments: Any
    ) -> Trainer:
        """Build a Trainer from `trainer.*`. A generator's uses only the devices, in float32."""
        return build_trainer(self.settings, for_generator, several_optimizers, **arguments)

    def in_precision(self, precision: int | str) -> Self:
        """Return a copy whose classifier Trainers and sampling use this precision."""
        changed = copy.copy(self)
        changed.settings = replace(self.settings, precision=precision)
        return changed

    def share(self, value: T) -> T:
        """Broadcast rank 0's value to every rank."""
        box = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def written_once(self, file: Path, work: Callable[[], Any]) -> dict[str, Any]:
        """Return the JSON in `file`. If it is missing, every rank works and rank 0 writes it."""
        if not self.share(file.exists()):
            results = work()
            if self.leads:
                write_results(file, results)
        return self.share(read_json(file) if self.leads else {})

    def gather(self, value: T) -> list[T]:
        """Return the values of all ranks, on every rank."""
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
    def locking(self, entry: Path) -> Iterator[None]:
        """Work together on a cache entry while other runs wait."""
        with locked(entry) if self.leads else nullcontext():
            self.barrier()
            yield
            self.barrier()

    @contextmanager
    def cache_entry(self, file: Path) -> Iterator[bool]:
        """Yield whether rank 0 must write this cache entry. Afterwards every node has it."""
        with self.locking(file):
            missing = not self.share(self.leads and intact(file))
            yield missing
            if missing and self.leads:
                store_checksum(file)
            self.distribute(file)

    def leave(self) -> None:
        if self.world_size > 1:
            self.barrier()
            dist.destroy_process_group()
