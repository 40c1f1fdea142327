"""Applies torch.compile to one batch size only, so that nothing is compiled twice."""

import logging
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn

log = logging.getLogger(__name__)


def _forward(module: nn.Module, images: Tensor) -> Tensor:
    return module(images)


@cache
def _compiled_forward() -> Callable[[nn.Module, Tensor], Tensor]:
    """Compiling a module would rename its weights, so a function that calls it is compiled."""
    return torch.compile(_forward, dynamic=False)


class CompiledFor:
    """Calls a module, compiled for batches of `batch_size` and uncompiled for any others."""

    def __init__(self, batch_size: int | None) -> None:
        self.batch_size = batch_size
        if batch_size:
            log.info("The first step compiles the network, which can take a minute or two.")

    def __call__(self, module: nn.Module, images: Tensor) -> Tensor:
        if len(images) == self.batch_size:
            try:
                return _compiled_forward()(module, images)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:
                # There may be no C compiler. An error in the module itself is raised again below.
                reason = str(error).strip().partition("\n")[0]
                log.warning("torch.compile failed, so training goes on without it: %s", reason)
                self.batch_size = None
        return module(images)
