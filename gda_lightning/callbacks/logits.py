"""Records each validation and test image's logits, for scoring and calibration."""

from typing import Any

import numpy as np
import torch.distributed as dist
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from gda_lightning.datamodules.loaders import EvaluationBatches


class Logits(Callback):
    """Records the outputs of a `Classifier`'s network during a validation or test loop."""

    def __init__(self) -> None:
        self._batches: list[np.ndarray] = []

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._hook = pl_module.get_submodule("network").register_forward_hook(self._keep)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._hook.remove()

    def _keep(self, network: Any, inputs: Any, logits: Tensor) -> None:
        self._batches.append(logits.float().cpu().numpy())

    def collect(self, batches: EvaluationBatches) -> np.ndarray:
        """Return all ranks' logits, in the images' order. Every rank must call it."""
        by_rank = [(np.concatenate(list(batches.rows())), self._batches)]
        if batches.placement.world_size > 1:
            by_rank *= batches.placement.world_size
            dist.all_gather_object(by_rank, by_rank[0])
        rows = np.concatenate([rows for rows, _ in by_rank])
        logits = np.concatenate([batch for _, kept in by_rank for batch in kept])
        self._batches = []
        return logits[np.argsort(rows)]
