"""Fine-tuning a pretrained network: AdamW, the head first, and lower rates below."""

import math
from collections import defaultdict

import torch
from numpy.typing import ArrayLike
from torch import nn

from gda_lightning.classifier.module import Classifier
from gda_lightning.engine.loggers import worth_logging

BANDS = 6  # of depth, each with its own rate
# Without batch normalisation, as in ViTs, pretrained weights bear only smaller steps.
BODY_SHARE_WITH_BATCH_NORM, BODY_SHARE_WITHOUT = 0.3, 0.03


def warm_cosine(step: float, steps: float, warmup: float) -> float:
    """The share of the peak rate: 0 before step 0, a line up, and half a cosine down."""
    rising = max(1.0, warmup * steps)
    if step < rising:
        return max(0.0, min(1.0, (step + 1) / rising))
    return (1 + math.cos(math.pi * (step - rising) / max(1.0, steps - rising))) / 2


class FineTuner(Classifier):
    """Trains `network`, whose last layer `head` is new, with AdamW.

    Args:
        lr: The head's peak learning rate.
        body_share: The share of it for the layers just below. None suits it to the network.
        lowest_share: The first layers' rate, as a share of those layers'.
        weight_decay: Decoupled, and not on biases and normalisation layers.
        head_first: The share of the steps in which only the head moves.
        warmup: The share of the head's steps, and of the body's, before the peak.
    """

    def __init__(
        self,
        network: nn.Module,
        classes: int,
        head: nn.Module,
        lr: float = 3e-3,
        body_share: float | None = None,
        lowest_share: float = 0.1,
        weight_decay: float = 0.05,
        head_first: float = 0.15,
        warmup: float = 0.1,
        compile_for: int | None = None,
        class_weights: ArrayLike | None = None,
    ) -> None:
        super().__init__(
            network,
            classes,
            lr,
            weight_decay=weight_decay,
            warmup=warmup,
            compile_for=compile_for,
            class_weights=class_weights,
        )
        if body_share is None:
            normalised = any(isinstance(x, nn.BatchNorm2d) for x in network.modules())
            body_share = BODY_SHARE_WITH_BATCH_NORM if normalised else BODY_SHARE_WITHOUT
        self.body_share, self.lowest_share, self.head_first = body_share, lowest_share, head_first
        in_head = set(head.parameters())
        self._head_names = {name for name, x in network.named_parameters() if x in in_head}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self._steps = self.trainer.estimated_stepping_batches
        weights = dict(self.network.named_parameters())
        # Networks list their weights from input to output.
        body = [name for name in weights if name not in self._head_names]
        band_of = {name: BANDS * index // len(body) for index, name in enumerate(body)}
        members = defaultdict(list)
        for name, weight in weights.items():
            members[band_of.get(name), weight.ndim > 1].append(weight)
        groups = [
            {"params": params, "band": band, "weight_decay": self.weight_decay * decays}
            for (band, decays), params in members.items()
        ]
        return torch.optim.AdamW(groups, self.lr)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # The body waits at a rate of 0 and keeps its gradients, as DDP expects of every weight.
        wait = round(self.head_first * self._steps)
        head_rate = self.lr * warm_cosine(self.global_step, self._steps, self.warmup)
        body_rate = self.lr * warm_cosine(self.global_step - wait, self._steps - wait, self.warmup)
        for group in optimizer.param_groups:
            if group["band"] is None:
                group["lr"] = head_rate
            else:
                below_top = 1 - group["band"] / (BANDS - 1)
                group["lr"] = body_rate * self.body_share * self.lowest_share**below_top
        if worth_logging(self.trainer, self.global_step):
            self.log("train/lr", head_rate)
