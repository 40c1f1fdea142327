"""Measures a module's error rate at fixed weights, counting each image once over all ranks."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from pytorch_lightning import LightningModule, Trainer

from gda_lightning.data.images import ImageSet
from gda_lightning.datamodules import GDADataModule
from gda_lightning.errors import InputError
from gda_lightning.metrics.intervals import error_rate_se


@dataclass(frozen=True)
class ErrorRate:
    """The number of `errors` among `n` images.

    Attributes:
        population: The size of the set that the images were drawn from. It is infinite for
            held-out images, which stand for a distribution.
        grouped_se: The standard error, if the images come in groups.
    """

    errors: int
    n: int
    population: float = math.inf
    grouped_se: float | None = None

    @classmethod
    def of(
        cls, wrong: np.ndarray, groups: np.ndarray | None, population: float = math.inf
    ) -> "ErrorRate":
        """Count (N,) booleans. A subsample of a finite set is drawn image by image, ungrouped."""
        is_grouped = groups is not None and math.isinf(population)
        se = error_rate_se(wrong, groups) if is_grouped else None
        return cls(int(wrong.sum()), len(wrong), population, se)

    @property
    def rate(self) -> float:
        return self.errors / self.n

    @property
    def se(self) -> float:
        """The standard error of `rate`."""
        if self.grouped_se is not None:
            return self.grouped_se
        return math.sqrt(self.rate * (1 - self.rate) / self.n * (1 - self.n / self.population))


def mixed_data(trainer: Trainer, given: GDADataModule | None) -> GDADataModule:
    """Return the data module that a callback was given, or else the Trainer's."""
    data = given or getattr(trainer, "datamodule", None)
    if not isinstance(data, GDADataModule):
        raise InputError("pass a GDADataModule to trainer.fit, or to the callback as `data`.")
    return data


@contextmanager
def evaluating(trainer: Trainer, module: LightningModule, as_stored: bool) -> Iterator[None]:
    """Switch to eval mode, with rank 0's BatchNorm statistics, which DDP would broadcast anyway.

    `as_stored` turns a CPU's mixed precision off, so that the predictions are those of `predict`.
    """
    precision = torch.autocast("cpu", enabled=False) if as_stored else nullcontext()
    modes = [(part, part.training) for part in module.modules()]
    if trainer.world_size > 1:
        for buffer in module.buffers():
            dist.broadcast(buffer, 0)
    try:
        with torch.no_grad(), trainer.precision_plugin.forward_context(), precision:
            module.eval()
            yield
    finally:
        for part, training in modes:
            part.training = training


def logits_in(output: Any, classes: int) -> torch.Tensor:
    """Find the (N, classes) logits in what a module's `forward` returned."""
    if isinstance(output, Mapping):
        output = output.get("logits", list(output.values()))
    output = getattr(output, "logits", output)
    parts = output if isinstance(output, tuple | list) else [output]
    matrices = [part for part in parts if isinstance(part, torch.Tensor) and part.ndim == 2]
    if len(matrices) > 1:  # The others may be features. Of two heads, the first is the main one.
        matrices = [part for part in matrices if part.shape[1] == classes]
    if not matrices or matrices[0].shape[1] < 2:
        raise InputError(
            f"the module's forward must return (N, {classes}) logits: alone, in a tuple, or as "
            "`logits` in a dict or an object."
        )
    return matrices[0]


def mistakes(
    trainer: Trainer, module: LightningModule, data: GDADataModule, images: ImageSet
) -> np.ndarray:
    """Return which images the module misclassifies, as (N,) bool, the same on every rank."""
    wrong = torch.zeros(len(images), dtype=torch.int64, device=module.device)
    batches = data.evaluation_batches(images)
    for (batch, labels), rows in zip(batches, batches.rows(), strict=True):
        if len(labels):
            inputs = trainer.precision_plugin.convert_input(batch.to(module.device))
            predicted = logits_in(module(inputs), len(data.classes)).argmax(1)
            wrong[rows] = (predicted != labels.to(module.device)).long()
    return trainer.strategy.reduce(wrong, reduce_op="sum").bool().cpu().numpy()
