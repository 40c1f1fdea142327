"""The LightningModule that the neural generators' training builds on."""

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

# The EMA's half-life is a fraction of the images seen so far, up to a limit.
EMA_RAMP_UP_FRACTION = 0.05
MAX_EMA_HALF_LIFE_IMAGES = 500_000
INFINITE_GRADIENT_VALUE = 1e5

TensorPairs = tuple[list[Tensor], list[Tensor]]  # The EMA's tensors, and the live network's.


def replace_non_finite_gradients(optimizer: torch.optim.Optimizer) -> None:
    for parameter in optimizer.param_groups[0]["params"]:
        if parameter.grad is not None:
            parameter.grad.nan_to_num_(0, INFINITE_GRADIENT_VALUE, -INFINITE_GRADIENT_VALUE)


def training_batches(
    real: ImageSet, session: Session, batch_size: int, steps: int
) -> GDADataModule:
    """Return the batches of real images that a generator is trained on."""
    seed = derive_seed(session.seed, "generator batches")
    return GDADataModule(real, batch_size=batch_size, steps=steps, seed=seed)


class GeneratorTraining(Accumulating):
    """Trains `live`, a copy of the given network, and keeps that network at its EMA."""

    def __init__(self, network: nn.Module, steps: int, batch_size: int, lr: float) -> None:
        super().__init__()
        self.steps = steps
        self.batch_size = batch_size
        self.lr = lr
        self.live = copy.deepcopy(network).train().requires_grad_(True)
        self.average = network.requires_grad_(False)

    def ema_decay(self, step: int) -> float:
        half_life = min(MAX_EMA_HALF_LIFE_IMAGES, EMA_RAMP_UP_FRACTION * step * self.batch_size)
        return 0.5 ** (self.batch_size / max(half_life, 1e-8))

    @cached_property
    def _ema_tensors(self) -> tuple[TensorPairs, TensorPairs]:
        """List the tensors to average and those to copy. They must be on their device by now."""
        averaged: TensorPairs = [*self.average.parameters()], [*self.live.parameters()]
        copied: TensorPairs = [], []
        for average, live in zip(self.average.modules(), self.live.modules(), strict=True):
            buffers = average.buffers(recurse=False), live.buffers(recurse=False)
            for target, source in zip(*buffers, strict=True):
                # BatchNorm's statistics belong to the weights, so they are averaged with them.
                is_statistic = isinstance(live, nn.BatchNorm2d) and source.is_floating_point()
                targets, sources = averaged if is_statistic else copied
                targets.append(target)
                sources.append(source)
        return averaged, copied

    @torch.no_grad()
    def update_average(self, step: int) -> None:
        averaged, copied = self._ema_tensors
        get_ema_multi_avg_fn(self.ema_decay(step))(*averaged, None)
        for target, source in zip(*copied, strict=True):
            target.copy_(source)

    def manual_step(self, optimizer: Any, loss_function: Loss, *batch: Tensor) -> Tensor:
        """Take one optimiser step under manual optimisation, and return the loss."""
        optimizer.zero_grad()
        loss = self.accumulated(loss_function, *batch)
        self.manual_backward(loss)
        replace_non_finite_gradients(optimizer)
        optimizer.step()
        return loss.detach()

    def log_values(self, step: int, **values: Tensor) -> None:
        if worth_logging(self.trainer, step):
            self.log_dict({f"generator/{name}": value for name, value in values.items()})

    def fit_on(self, real: ImageSet, session: Session, name: str) -> None:
        # The module's own hook would run after the checkpoint is saved, so a callback does this.
        def update_average(trainer: Any, module: Any, outputs: Any, batch: Any, step: int) -> None:
            self.update_average(step)

        batches = training_batches(real, session, self.batch_size, self.steps)
        callback = LambdaCallback(on_train_batch_end=update_average)
        session.fit(self, batches, f"Fitting {name}", callbacks=[callback])
