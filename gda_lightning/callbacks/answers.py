"""Each validation and test image's predicted label, which paired comparisons need."""

from typing import Any

import numpy as np
import torch.distributed as dist
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from gda_lightning.datamodules.loaders import EvaluationBatches


class Answers(Callback):
    """Keeps the labels that the evaluation steps return."""

    def __init__(self) -> None:
        self._mine: list[np.ndarray] = []

    def _keep(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        assert isinstance(outputs, Tensor)
        self._mine.append(outputs.cpu().numpy())

    on_validation_batch_end = on_test_batch_end = _keep  # type: ignore[assignment]

    def collect(self, batches: EvaluationBatches) -> np.ndarray:
        """All ranks' answers for these batches, in the images' order. Every rank must call it."""
        shares = [(np.concatenate(list(batches.rows())), np.concatenate(self._mine))]
        if (world_size := batches.placement.world_size) > 1:
            dist.all_gather_object(shares := shares * world_size, shares[0])
        rows, labels = (np.concatenate(column) for column in zip(*shares, strict=True))
        self._mine = []
        return labels[np.argsort(rows)]
