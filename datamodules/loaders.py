"""Iterables of ready batches. They gather whole batches, so they need no worker processes."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from torch import Tensor

from gda_lightning.datamodules.augment import CropFlip
from gda_lightning.datamodules.images import ImageSet, to_float
from gda_lightning.datamodules.mixing import MixPlan, batch_count, batch_start
from gda_lightning.seeding import stream

Batch = tuple[Tensor, Tensor]  # (N, C, H, W) float32 in -1..1, and (N,) int64
RESIDENT_SHARE_OF_FREE_MEMORY = 0.25


@dataclass(frozen=True)
class Placement:
    """Which share of each batch this process takes, and where and how it wants it."""

    rank: int
    world_size: int
    device: torch.device
    memory_format: torch.memory_format

    def finish(self, pixels: Tensor, labels: np.ndarray) -> Batch:
        images = to_float(pixels.to(self.device, non_blocking=True))
        targets = torch.from_numpy(labels).to(self.device, non_blocking=True)
        return images.contiguous(memory_format=self.memory_format), targets


class _Pixels:
    """Gathers rows on a GPU that has room for the whole set, and otherwise on the host."""

    def __init__(self, source: ImageSet, device: torch.device) -> None:
        self.source, self.device = source, device
        self.resident: Tensor | None = None
        if device.type != "cuda":
            return
        free, _ = torch.cuda.mem_get_info(device)
        if len(source) * prod(source.shape) < RESIDENT_SHARE_OF_FREE_MEMORY * free:
            self.resident = torch.empty(
                (len(source), *source.shape), dtype=torch.uint8, device=device
            )
            filled = 0
            for chunk in source.chunks():
                self.resident[filled : filled + len(chunk)] = chunk
                filled += len(chunk)

    def gather(self, rows: np.ndarray) -> Tensor:
        if self.resident is not None:
            index = torch.from_numpy(np.ascontiguousarray(rows))
            return self.resident[index.to(self.device, non_blocking=True)]
        pixels = self.source.gather(rows)
        if self.device.type == "cuda":
            pixels = pixels.pin_memory()
        return pixels.to(self.device, non_blocking=True)


class TrainBatches:
    """`length` mixed batches per epoch. The ranks' shares add up to the one-process batch."""

    def __init__(
        self,
        real: ImageSet,
        synthetic: ImageSet,
        plan: MixPlan,
        length: int,
        augment: CropFlip | None,
        seed: int,
        placement: Placement,
    ) -> None:
        self.plan, self.length, self.augment, self.seed = plan, length, augment, seed
        self.placement = placement
        self.real = _Pixels(real, placement.device)
        self.synthetic = _Pixels(synthetic, placement.device)
        self.epoch = self.position = 0
        self._resume_at: dict[int, int] = {}

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Batch]:
        self.position = self._resume_at.pop(self.epoch, 0)
        while self.position < self.length:
            self.position += 1
            yield self.batch(self.epoch * self.length + self.position - 1)
        self.set_epoch(self.epoch + 1)

    def batch(self, step: int) -> Batch:
        rank, world_size = self.placement.rank, self.placement.world_size
        real_rows, synthetic_rows = self.plan.rows(step)
        global_size = len(real_rows) + len(synthetic_rows)
        synthetic_rows = synthetic_rows[(rank - len(real_rows)) % world_size :: world_size]
        real_rows = real_rows[rank::world_size]
        pixels = torch.cat([self.real.gather(real_rows), self.synthetic.gather(synthetic_rows)])
        labels = [self.real.source.labels[real_rows], self.synthetic.source.labels[synthetic_rows]]
        if self.augment:
            draws = self.augment.draw(global_size, stream(self.seed, "augment", step))
            pixels = self.augment.apply(pixels, np.ascontiguousarray(draws[rank::world_size]))
        return self.placement.finish(pixels, np.concatenate(labels))

    @property
    def sampler(self) -> "TrainBatches":
        """Lightning announces each epoch through `loader.sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self.epoch, self.position = epoch, 0

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self.epoch, "position": self.position}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.epoch = state["epoch"]
        self._resume_at = {self.epoch: state["position"]}


class EvaluationBatches:
    """Each image once over all ranks, with no padding and as many batches on every rank."""

    def __init__(self, source: ImageSet, batch_size: int, placement: Placement) -> None:
        self.source, self.placement = source, placement
        self.global_size = batch_size * placement.world_size

    def __len__(self) -> int:
        return batch_count(len(self.source), self.global_size)

    def rows(self) -> Iterator[np.ndarray]:
        for index in range(len(self)):
            start = batch_start(index, len(self.source), self.global_size)
            stop = batch_start(index + 1, len(self.source), self.global_size)
            yield np.arange(start + self.placement.rank, stop, self.placement.world_size)

    def __iter__(self) -> Iterator[Batch]:
        for rows in self.rows():
            yield self.placement.finish(self.source.gather(rows), self.source.labels[rows])
