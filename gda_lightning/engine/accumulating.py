"""Gradient accumulation inside one step, so that batches, steps and checkpoints stay as they are.

Lightning's `accumulate_grad_batches` joins several batches instead, which enlarges the batch.
"""

from collections.abc import Callable

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

Loss = Callable[..., Tensor]  # A mean over the rows of its tensors.


def part_count(rows: int, most: int | None) -> int:
    """Of even parts with at most that many rows, unless one would be too small for BatchNorm."""
    return max(1, min(-(-rows // most), rows // 2)) if most else 1


class Accumulating(LightningModule):
    micro_batch: int | None = None
    """The most images that pass through the network at once on this process."""
    _holds_gradients = False

    def accumulated(self, loss_of: Loss, *batch: Tensor) -> Tensor:
        """The batch's mean loss. All parts but the last have given their gradients already.

        The caller's backward pass adds the last part's, and only then does DDP exchange them.
        """
        if (count := part_count(len(batch[0]), self.micro_batch)) == 1:
            return loss_of(*batch)
        *earlier, last = zip(*(tensor.tensor_split(count) for tensor in batch), strict=True)
        if self.automatic_optimization:
            self.zero_grad()
            self._holds_gradients = True
        done = torch.zeros((), device=self.device)
        for part in earlier:
            loss = loss_of(*part) * (len(part[0]) / len(batch[0]))
            with torch.autocast(self.device.type, enabled=False):
                self.trainer.precision_plugin.pre_backward(loss, self).backward()
            done += loss.detach()
        return done + loss_of(*last) * (len(last[0]) / len(batch[0]))

    def optimizer_zero_grad(
        self, epoch: int, batch_idx: int, optimizer: torch.optim.Optimizer
    ) -> None:
        """Lightning calls it after `training_step`, where it would erase the earlier parts."""
        if self._holds_gradients:
            self._holds_gradients = False
        else:
            optimizer.zero_grad()
