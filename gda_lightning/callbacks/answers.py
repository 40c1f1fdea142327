"""Each validation and test image's logits, for scores, calibration and paired comparisons."""

from typing import Any

import numpy as np
import torch.distributed as dist
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from gda_lightning.datamodules.loaders import EvaluationBatches


class Logits(Callback):
    """Keeps what a `Classifier`'s network gives during a validation or test loop."""

    def __init__(self) -> None:
        self._mine: list[np.ndarray] = []

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._hook = pl_module.get_submodule("network").register_forward_hook(self._keep)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._hook.remove()

    def _keep(self, network: Any, inputs: Any, logits: Tensor) -> None:
        self._mine.append(logits.float().cpu().numpy())

    def collect(self, batches: EvaluationBatches) -> np.ndarray:
        """All ranks' logits for these batches, in the images' order. Every rank must call it."""
        shares = [(np.concatenate(list(batches.rows())), self._mine)]
        if (world_size := batches.placement.world_size) > 1:
            dist.all_gather_object(shares := shares * world_size, shares[0])
        rows = np.concatenate([rows for rows, _ in shares])
        logits = np.concatenate([batch for _, some in shares for batch in some])
        self._mine = []
        return logits[np.argsort(rows)]
