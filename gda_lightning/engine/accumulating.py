"""Gradient accumulation inside one step, so that batches, steps and checkpoints stay as they are.

Lightning's `accumulate_grad_batches` joins several batches instead, which enlarges the batch.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from gda_lightning.engine.bases import LightningModule

Loss = Callable[..., Tensor]  # It returns the mean loss over the rows of its arguments.


def part_count(rows: int, micro_batch: int | None) -> int:
    """Return how many micro-batches to split a batch into. BatchNorm needs 2 rows in each."""
    if not micro_batch:
        return 1
    return max(1, min(math.ceil(rows / micro_batch), rows // 2))


class Accumulating(LightningModule):
    """A LightningModule that can pass a batch through its network in micro-batches."""

    micro_batch: int | None = None
    """The most images that pass through the network at once on this process."""
    _holds_gradients = False

    def accumulated(self, compute_loss: Loss, *batch: Tensor) -> Tensor:
        """Return the batch's mean loss, having run backward on all but the last micro-batch.

        The caller's backward pass adds the last gradients, and only then does DDP exchange them.
        """
        count = part_count(len(batch[0]), self.micro_batch)
        if count == 1:
            return compute_loss(*batch)
        *earlier, last = zip(*(tensor.tensor_split(count) for tensor in batch), strict=True)
        if self.automatic_optimization:
            self.zero_grad()
            self._holds_gradients = True
        earlier_loss = torch.zeros((), device=self.device)
        for part in earlier:
            loss = compute_loss(*part) * (len(part[0]) / len(batch[0]))
            with torch.autocast(self.device.type, enabled=False):
                self.trainer.precision_plugin.pre_backward(loss, self).backward()
            earlier_loss += loss.detach()
        return earlier_loss + compute_loss(*last) * (len(last[0]) / len(batch[0]))

    def optimizer_zero_grad(
        self, epoch: int, batch_idx: int, optimizer: torch.optim.Optimizer
    ) -> None:
        """Keep the accumulated gradients, since Lightning calls this after `training_step`."""
        if self._holds_gradients:
            self._holds_gradients = False
        else:
            optimizer.zero_grad()
