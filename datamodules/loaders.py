"""Training and evaluation loaders. They gather whole batches, so they need no worker processes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gda_lightning.data.images import ImageSet, to_float
from gda_lightning.datamodules.augment import Augment, Normalisation
from gda_lightning.datamodules.blending import Blend
from gda_lightning.datamodules.mixing import MixPlan, batch_count, batch_start
from gda_lightning.datamodules.transfer import Pixels, prefetched, staged
from gda_lightning.engine.seeding import stream

# A batch is (N, C, H, W) float32 images in -1..1, with (N,) int64 labels. Mixup and CutMix make
# the labels (N, classes) probabilities.
Batch = tuple[Tensor, Tensor]
VALUES_IN_A_BURST = 2**18


@dataclass(frozen=True)
class Placement:
    """Which shard of each batch this process takes, and in what form it wants it.

    Attributes:
        batches_ahead: How many batches a thread prefetches.
        normalisation: Replaces the range -1..1. Its tensors must be on `device`.
    """

    rank: int
    world_size: int
    device: torch.device
    memory_format: torch.memory_format
    batches_ahead: int = 0
    normalisation: Normalisation | None = None

    def finish(self, pixels: Tensor, labels: Tensor) -> Batch:
        """Turn (N, H, W, C) uint8 pixels and their labels into a batch on the device."""
        images = to_float(pixels.to(self.device, non_blocking=True))
        if self.normalisation:
            mean, std = (x.view(-1, 1, 1) for x in self.normalisation)
            images.sub_(2 * mean - 1).div_(2 * std)
        targets = labels.to(self.device, non_blocking=True)
        return images.contiguous(memory_format=self.memory_format), targets


class _HostWork(NamedTuple):
    """One training batch as the CPU prepares it, before it goes to the device."""

    real: Tensor
    synthetic: Tensor
    labels: Tensor
    draws: Tensor | None
    pairs_and_patches: tuple[Tensor, ...]


class TrainBatches:
    """Yields `length` mixed batches in each epoch.

    The ranks' shards add up to the batch that a single process would get.
    """

    def __init__(
        self,
        real: ImageSet,
        synthetic: ImageSet,
        plan: MixPlan,
        length: int,
        augment: Augment | None,
        seed: int,
        placement: Placement,
        blend: Blend | None = None,
        augment_on_host: bool = False,
        augment_synthetic: bool = True,
    ) -> None:
        self.plan, self.length, self.augment, self.seed = plan, length, augment, seed
        self.placement, self.blend, self.augment_synthetic = placement, blend, augment_synthetic
        device = torch.device("cpu") if augment_on_host else placement.device
        self.real, self.synthetic = Pixels(real, device), Pixels(synthetic, device)
        self.epoch = self.position = 0
        self._resume_at: dict[int, int] = {}

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Batch]:
        self.position = self._resume_at.pop(self.epoch, 0)
        steps = range(self.epoch * self.length + self.position, (self.epoch + 1) * self.length)
        batches = map(self._batch, prefetched(self._host_work, steps, self.placement.batches_ahead))
        while burst := list(islice(batches, self._burst_size)):
            for batch in burst:
                self.position += 1
                yield batch
        self.set_epoch(self.epoch + 1)

    @property
    def _burst_size(self) -> int:
        """How many batches to make in a row, while this code is still in the CPU's caches."""
        if self.placement.batches_ahead:
            return 1
        return max(1, VALUES_IN_A_BURST // (self.plan.batch_size * prod(self.real.source.shape)))

    def _host_work(self, step: int) -> _HostWork:
        device = self.placement.device
        real_rows, synthetic_rows = self.plan.rows(step)
        real_count, global_size = len(real_rows), len(real_rows) + len(synthetic_rows)
        positions = np.arange(self.placement.rank, global_size, self.placement.world_size)
        pairs_and_patches: tuple[Tensor, ...] = ()
        if self.blend:
            # A rank also prepares its images' partners, even those in another rank's shard.
            partners, patches = self.blend.draw(global_size, stream(self.seed, "blend", step))
            pairs, patches = np.column_stack([positions, partners[positions]]), patches[positions]
            positions = np.unique(pairs)
            pairs_and_patches = (
                staged(positions.searchsorted(pairs), device),
                staged(patches, device),
            )
        real_rows = real_rows[positions[positions < real_count]]
        synthetic_rows = synthetic_rows[positions[positions >= real_count] - real_count]
        labels = [self.real.source.labels[real_rows], self.synthetic.source.labels[synthetic_rows]]
        draws = None
        augmented = positions if self.augment_synthetic else positions[positions < real_count]
        if self.augment and len(augmented):
            all_draws = self.augment.draw(global_size, stream(self.seed, "augment", step))
            draws = staged(all_draws[augmented], device)
        requests = self.real.request(real_rows), self.synthetic.request(synthetic_rows)
        return _HostWork(
            *requests, staged(np.concatenate(labels), device), draws, pairs_and_patches
        )

    def _batch(self, work: _HostWork) -> Batch:
        pixels = torch.cat([self.real.deliver(work.real), self.synthetic.deliver(work.synthetic)])
        if self.augment and work.draws is not None:
            augmented = self.augment.apply(pixels[: len(work.draws)], work.draws)
            rest = pixels[len(augmented) :]
            pixels = torch.cat([augmented, rest]) if len(rest) else augmented
        images, labels = self.placement.finish(pixels, work.labels)
        if self.blend:
            on_device = (x.to(images.device, non_blocking=True) for x in work.pairs_and_patches)
            images, labels = self.blend.apply(images, labels, *on_device)
        return images.contiguous(memory_format=self.placement.memory_format), labels

    @property
    def dataset(self) -> range:
        """Lightning's `Tuner` stops raising the batch size at this one's length."""
        return range(self.plan.epoch_size)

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
    """Yields each image once over all ranks, unpadded, in as many batches on every rank."""

    def __init__(self, source: ImageSet, batch_size: int, placement: Placement) -> None:
        self.source, self.placement = source, placement
        self.global_size = batch_size * placement.world_size

    def __len__(self) -> int:
        return batch_count(len(self.source), self.global_size)

    def rows(self) -> Iterator[np.ndarray]:
        """Yield the rows of `source` that each of this rank's batches holds."""
        for index in range(len(self)):
            start = batch_start(index, len(self.source), self.global_size)
            stop = batch_start(index + 1, len(self.source), self.global_size)
            yield np.arange(start + self.placement.rank, stop, self.placement.world_size)

    def _gather(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        device = self.placement.device
        return staged(self.source.gather(rows), device), staged(self.source.labels[rows], device)

    def __iter__(self) -> Iterator[Batch]:
        for gathered in prefetched(self._gather, self.rows(), self.placement.batches_ahead):
            yield self.placement.finish(*gathered)
