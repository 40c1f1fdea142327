"""Fine-tunes a pretrained network with AdamW: the head first, and earlier layers more slowly."""

import math
from collections import defaultdict
from typing import Any, cast

import torch
from numpy.typing import ArrayLike
from torch import nn

from gda_lightning.classifier.module import Classifier
from gda_lightning.classifier.sgd import Recipe, Sgd
from gda_lightning.classifier.timm.config import TimmSettings
from gda_lightning.engine.loggers import worth_logging

BANDS = 6  # The layers are cut into this many bands by depth, each with its own learning rate.
# Without batch normalisation, as in ViTs, pretrained weights bear only smaller steps.
BODY_FACTOR_WITH_BATCH_NORM = 0.3
BODY_FACTOR_WITHOUT_BATCH_NORM = 0.03
# These factors turn the usual values of `optim.*`, which are SGD's, into those that suit AdamW.
ADAMW_LR_FACTOR = 0.3
ADAMW_WEIGHT_DECAY_FACTOR = 100
ADAMW_WARMUP_FACTOR = 4


def warm_cosine(step: float, steps: float, warmup: float) -> float:
    """Return the fraction of the peak learning rate: a linear warm-up, then a cosine decay."""
    rising = max(1.0, warmup * steps)
    if step < rising:
        return max(0.0, min(1.0, (step + 1) / rising))
    return (1 + math.cos(math.pi * (step - rising) / max(1.0, steps - rising))) / 2


class FineTuner(Classifier):
    """Trains `network`, whose last layer `head` is new, with AdamW.

    Args:
        lr: The head's peak learning rate.
        body_factor: A factor on it for the layers just below. None suits it to the network.
        first_layer_factor: A further factor for the first layers.
        weight_decay: It is decoupled, and spares biases and normalisation layers.
        head_first: The fraction of the steps in which only the head trains.
        warmup: The fraction of the head's steps, and of the body's, before the peak.
    """

    def __init__(
        self,
        network: nn.Module,
        classes: int,
        head: nn.Module,
        lr: float = 3e-3,
        body_factor: float | None = None,
        first_layer_factor: float = 0.1,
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
        if body_factor is None:
            normalised = any(isinstance(x, nn.BatchNorm2d) for x in network.modules())
            body_factor = (
                BODY_FACTOR_WITH_BATCH_NORM if normalised else BODY_FACTOR_WITHOUT_BATCH_NORM
            )
        self.body_factor, self.first_layer_factor, self.head_first = (
            body_factor,
            first_layer_factor,
            head_first,
        )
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
        # The body waits at a learning rate of 0, since DDP expects a gradient for every weight.
        wait = round(self.head_first * self._steps)
        head_lr = self.lr * warm_cosine(self.global_step, self._steps, self.warmup)
        body_lr = self.lr * warm_cosine(self.global_step - wait, self._steps - wait, self.warmup)
        for group in optimizer.param_groups:
            if group["band"] is None:
                group["lr"] = head_lr
            else:
                below_top = 1 - group["band"] / (BANDS - 1)
                group["lr"] = body_lr * self.body_factor * self.first_layer_factor**below_top
        if worth_logging(self.trainer, self.global_step):
            self.log("train/lr", head_lr)


class FineTuning(Sgd):
    """The learner that trains a pretrained network with `FineTuner`."""

    def module(self, network: Any, recipe: Recipe) -> Classifier:
        lr = recipe.lr * cast(TimmSettings, self.settings.model).lr_factor
        return FineTuner(
            network,
            recipe.classes,
            network.classifier,
            lr=ADAMW_LR_FACTOR * lr,
            weight_decay=ADAMW_WEIGHT_DECAY_FACTOR * recipe.weight_decay,
            warmup=min(1.0, ADAMW_WARMUP_FACTOR * recipe.warmup),
            compile_for=recipe.compile_for,
            class_weights=recipe.class_weights,
        )
