"""What the neural generators' LightningModules share."""

import copy
from functools import cached_property
from typing import Any

import torch
from pytorch_lightning.callbacks import LambdaCallback
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from gda_lightning.data.images import ImageSet
from gda_lightning.datamodules import GDADataModule
from gda_lightning.engine.accumulating import Accumulating, Loss
from gda_lightning.engine.fitting import Session
from gda_lightning.engine.loggers import worth_logging
from gda_lightning.engine.seeding import derive_seed

LONGEST_HALF_LIFE = 500_000  # images
HALF_LIFE_SHARE = 0.05  # of the images shown so far
Pairs = tuple[list[Tensor], list[Tensor]]  # The average's tensors, and the live network's.


def ema_decay(batch_size: int, step: int) -> float:
    half_life = min(LONGEST_HALF_LIFE, HALF_LIFE_SHARE * step * batch_size)
    return 0.5 ** (batch_size / max(half_life, 1e-8))


def clean_gradients(optimizer: torch.optim.Optimizer) -> None:
    for parameter in optimizer.param_groups[0]["params"]:
        if parameter.grad is not None:
            parameter.grad.nan_to_num_(0, 1e5, -1e5)


class GeneratorTraining(Accumulating):
    """Trains a copy of `average`, and keeps `average` at that copy's moving average."""

    def __init__(self, average: nn.Module, steps: int, batch_size: int, lr: float) -> None:
        super().__init__()
        self.steps, self.batch_size, self.lr = steps, batch_size, lr
        self.live = copy.deepcopy(average).train().requires_grad_(True)
        self.average = average.requires_grad_(False)

    def decay(self, step: int) -> float:
        return ema_decay(self.batch_size, step)

    @cached_property
    def _pairs(self) -> tuple[Pairs, Pairs]:
        """The tensors that are averaged, and those that are copied. Listed once, on the device."""
        averaged: Pairs = [*self.average.parameters()], [*self.live.parameters()]
        copied: Pairs = [], []
        for average, live in zip(self.average.modules(), self.live.modules(), strict=True):
            for kept, now in zip(average.buffers(False), live.buffers(False), strict=True):
                # Batch statistics belong to the weights, so they are averaged with them.
                statistic = isinstance(live, nn.BatchNorm2d) and now.is_floating_point()
                targets, sources = averaged if statistic else copied
                targets.append(kept)
                sources.append(now)
        return averaged, copied

    @torch.no_grad()
    def update_average(self, step: int) -> None:
        averaged, copied = self._pairs
        get_ema_multi_avg_fn(self.decay(step))(*averaged, None)
        for kept, now in zip(*copied, strict=True):
            kept.copy_(now)

    def descend(self, optimizer: Any, loss_of: Loss, *batch: Tensor) -> Tensor:
        """One step of manual optimisation. Returns the loss."""
        optimizer.zero_grad()
        self.manual_backward(loss := self.accumulated(loss_of, *batch))
        clean_gradients(optimizer)
        optimizer.step()
        return loss.detach()

    def report(self, step: int, **values: Tensor) -> None:
        if worth_logging(self.trainer, step):
            self.log_dict({f"generator/{name}": value for name, value in values.items()})

    def fit_on(self, real: ImageSet, session: Session, name: str) -> None:
        seed = derive_seed(session.seed, "generator batches")
        data = GDADataModule(real, batch_size=self.batch_size, steps=self.steps, seed=seed)
        # The module's own hook would run after the checkpoint is saved.
        averaging = LambdaCallback(on_train_batch_end=lambda *given: self.update_average(given[-1]))
        session.fit(self, data, f"Fitting {name}", callbacks=[averaging])
