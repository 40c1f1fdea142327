"""The classifier's LightningModule and its schedule."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torchmetrics.classification import MulticlassAccuracy

from gda_lightning.datamodules import GDADataModule
from gda_lightning.datamodules.loaders import Batch
from gda_lightning.engine.accumulating import Accumulating
from gda_lightning.engine.compiling import CompiledFor
from gda_lightning.engine.loggers import worth_logging
from gda_lightning.engine.ranks import Ranks

# These are OneCycleLR's defaults, which the paper's recipe keeps.
FIRST_LR_FRACTION = 1 / 25
LAST_LR_FRACTION = 1 / 250_000
MOMENTUM_SWING = 0.05


def one_cycle(position: float, length: float, warmup: float) -> tuple[float, float]:
    """Return OneCycleLR's fraction of the peak learning rate, and the same rescaled to 0..1.

    Unlike torch's scheduler, a function of the position has no state to lose when resuming,
    repeats for several cycles, and never divides by zero on a short run.
    """
    peak = max(warmup * length - 1, 0.0)
    if position < peak:
        floor, progress = FIRST_LR_FRACTION, 1 - position / peak
    else:
        floor = LAST_LR_FRACTION
        progress = min(1.0, (position - peak) / max(length - 1 - peak, 1e-9))
    height = (1 + math.cos(math.pi * progress)) / 2
    return floor + (1 - floor) * height, height


def sgd(module: nn.Module, fused: bool, **settings: Any) -> torch.optim.SGD:
    optimizer = torch.optim.SGD(module.parameters(), fused=fused, foreach=not fused, **settings)
    if fused:  # Its own buffers stay uninitialised if float16 overflows in the first step.
        for weight in module.parameters():
            optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return optimizer


class Classifier(Accumulating):
    """Trains `network` with SGD on the paper's "cyclic cosine" schedule.

    Args:
        lr: The peak learning rate.
        momentum: The middle of its range: it falls by 0.1 as the learning rate rises.
        warmup: The fraction of each cycle before the peak.
        hold: Steps between changes of the learning rate. The paper holds it for an epoch.
        compile_for: Use torch.compile for training batches of this size, on each process.
        class_weights: The loss's weight for each class. They should average 1 over the images.
    """

    class_weights: Tensor | None

    def __init__(
        self,
        network: nn.Module,
        classes: int,
        lr: float = 0.2,
        momentum: float = 0.9,
        weight_decay: float = 5e-4,
        warmup: float = 0.025,
        cycles: int = 1,
        hold: int = 1,
        compile_for: int | None = None,
        class_weights: ArrayLike | None = None,
    ) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)
        self.lr, self.momentum, self.weight_decay = lr, momentum, weight_decay
        self.warmup, self.cycles, self.hold = warmup, cycles, hold
        self._training_forward = CompiledFor(compile_for)
        weights = None if class_weights is None else torch.tensor(class_weights).float()
        self.register_buffer("class_weights", weights, persistent=False)
        self.validation_accuracy = MulticlassAccuracy(classes, average="micro")
        self.test_accuracy = MulticlassAccuracy(classes, average="micro")

    def forward(self, images: Tensor) -> Tensor:
        """Map (N, C, H, W) floats in -1..1 to (N, classes) logits."""
        if self.micro_batch and not self.training and len(images) > self.micro_batch:
            return torch.cat([self(part) for part in images.split(self.micro_batch)])
        return self.network(images.contiguous(memory_format=torch.channels_last))

    def prepare(self, data: GDADataModule, ranks: Ranks) -> None:
        """Override this for work that comes before the first step. A run calls it on every rank."""

    def configure_optimizers(self) -> torch.optim.Optimizer:
        total = self.trainer.estimated_stepping_batches
        self._cycle_length = math.ceil(total / self.hold) / self.cycles
        # Lightning cannot clip a fused optimiser's gradients in mixed precision.
        fused = self.device.type == "cuda" and not self.trainer.gradient_clip_val
        return sgd(self, fused, lr=self.lr, momentum=self.momentum, weight_decay=self.weight_decay)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        position = self.global_step // self.hold % self._cycle_length
        fraction, height = one_cycle(position, self._cycle_length, self.warmup)
        swing = min(MOMENTUM_SWING, self.momentum, (1 - self.momentum) / 2)
        for group in optimizer.param_groups:
            group["lr"] = self.lr * fraction
            group["momentum"] = self.momentum + swing * (1 - 2 * height)
            # A checkpoint carries the implementation that suited the device that wrote it.
            group |= {key: optimizer.defaults[key] for key in ("fused", "foreach")}
        if worth_logging(self.trainer, self.global_step):
            self.log("train/lr", self.lr * fraction)

    def _loss(self, images: Tensor, labels: Tensor) -> Tensor:
        logits, weights = self._training_forward(self, images), self.class_weights
        if weights is None:
            return F.cross_entropy(logits, labels)
        # torch's own mean divides by the batch's weights, which differ between ranks.
        return F.cross_entropy(logits, labels, weights, reduction="none").mean()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss = self.accumulated(self._loss, *batch)
        if worth_logging(self.trainer, self.global_step):
            self.log("train/loss", loss)
        return loss

    def _evaluate(self, name: str, accuracy: MulticlassAccuracy, batch: Batch) -> Tensor:
        """Log the accuracy, and return the predicted labels."""
        images, labels = batch
        predictions = labels  # A rank's share is empty when there are fewer images than ranks.
        if len(labels):
            accuracy.update(predictions := self(images).argmax(1), labels)
        self.log(f"{name}/accuracy", accuracy, batch_size=1)
        return predictions

    def validation_step(self, batch: Batch, batch_idx: int) -> Tensor:
        return self._evaluate("validation", self.validation_accuracy, batch)

    def test_step(self, batch: Batch, batch_idx: int) -> Tensor:
        return self._evaluate("test", self.test_accuracy, batch)
