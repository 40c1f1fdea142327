"""0-1 errors at fixed weights, with each image counted once over all ranks."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist
from pytorch_lightning import LightningModule, Trainer

from gda_lightning.data.images import ImageSet
from gda_lightning.datamodules import GDADataModule
from gda_lightning.errors import InputError


@dataclass(frozen=True)
class ErrorRate:
    """`errors` among `n` images, drawn from `population`: infinite for a distribution."""

    errors: int
    n: int
    population: float = math.inf

    @property
    def rate(self) -> float:
        return self.errors / self.n

    @property
    def se(self) -> float:
        return math.sqrt(self.rate * (1 - self.rate) / self.n * (1 - self.n / self.population))


def mixed_data(trainer: Trainer, given: GDADataModule | None) -> GDADataModule:
    data = given or getattr(trainer, "datamodule", None)
    if not isinstance(data, GDADataModule):
        raise InputError("pass a GDADataModule to trainer.fit, or to the callback as `data`.")
    return data


@contextmanager
def evaluating(trainer: Trainer, module: LightningModule, as_stored: bool) -> Iterator[None]:
    """Eval mode with rank 0's batch statistics, which DDP would broadcast next in any case.

    `as_stored` turns a CPU's mixed precision off, so that the answers are those of `predict`.
    """
    unmixed = torch.autocast("cpu", enabled=False) if as_stored else nullcontext()
    modes = [(part, part.training) for part in module.modules()]
    if trainer.world_size > 1:
        for buffer in module.buffers():
            dist.broadcast(buffer, 0)
    try:
        with torch.no_grad(), trainer.precision_plugin.forward_context(), unmixed:
            module.eval()
            yield
    finally:
        for part, training in modes:
            part.training = training


def mistakes(
    trainer: Trainer, module: LightningModule, data: GDADataModule, images: ImageSet
) -> np.ndarray:
    """(N,) bool, the same on every rank."""
    wrong = torch.zeros(len(images), dtype=torch.int64, device=module.device)
    batches = data.evaluation_batches(images)
    for (batch, labels), rows in zip(batches, batches.rows(), strict=True):
        if len(labels):
            inputs = trainer.precision_plugin.convert_input(batch.to(module.device))
            wrong[rows] = (module(inputs).argmax(1) != labels.to(module.device)).long()
    return trainer.strategy.reduce(wrong, reduce_op="sum").bool().cpu().numpy()
