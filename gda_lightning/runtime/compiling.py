"""torch.compile for one batch size, so that nothing is compiled twice."""

import logging
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn
from torch._dynamo.exc import TorchDynamoException

log = logging.getLogger(__name__)


def _forward(module: nn.Module, images: Tensor) -> Tensor:
    return module(images)


@cache
def _compiled_forward() -> Callable[[nn.Module, Tensor], Tensor]:
    """A function, since a compiled module renames its weights. Equal networks share its code."""
    return torch.compile(_forward, dynamic=False)


class CompiledFor:
    """Calls a module: compiled for batches of this size, and as it is for an epoch's last ones."""

    def __init__(self, batch_size: int | None) -> None:
        self.batch_size = batch_size
        if batch_size:
            log.info("The first step compiles the network, which can take a minute or two.")

    def __call__(self, module: nn.Module, images: Tensor) -> Tensor:
        if len(images) == self.batch_size:
            try:
                return _compiled_forward()(module, images)
            except TorchDynamoException as error:  # Such as no compiler, or too old a GPU.
                reason = str(error).strip().partition("\n")[0]
                log.warning("torch.compile failed, so training goes on without it: %s", reason)
                self.batch_size = None
        return module(images)
