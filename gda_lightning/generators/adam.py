"""Fused Adam without the checks that torch repeats in every step.

The dearest one looks for a GPU's driver anew, and takes a fifteenth of a tiny denoiser's step.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam


class LeanAdam(torch.optim.Adam):
    """The same arithmetic and state, for one group of float32 weights and no gradient scaler."""

    def __init__(self, weights: Iterable[Tensor], lr: float) -> None:
        super().__init__(weights, lr, fused=True)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for weight in self.param_groups[0]["params"]:
            weight.grad = None

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss, (group,) = closure() if closure else None, self.param_groups
        weights = [x for x in group["params"] if x.grad is not None]
        if not all(states := [self.state[x] for x in weights]):
            super().step()  # It creates the state.
            return loss
        means, squares, steps = (
            [x[key] for x in states] for key in ("exp_avg", "exp_avg_sq", "step")
        )
        options = {
            x: group[x] for x in ("lr", "eps", "weight_decay", "amsgrad", "maximize", "fused")
        }
        options["beta1"], options["beta2"] = group["betas"]
        with torch.no_grad():
            adam(weights, [x.grad for x in weights], means, squares, [], steps, **options)
        return loss
