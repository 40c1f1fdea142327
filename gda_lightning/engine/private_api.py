"""Holds the only uses of a dependency's private API. A test fails when that API changes."""

from pytorch_lightning import Trainer


def disable_signal_handling(trainer: Trainer) -> None:
    """Leave SIGTERM to `Session.fit`, and otherwise to the process. There is no public switch.

    During evaluation Lightning's handler would ignore the signal or exit with status 0. Under DDP
    it can hang, and its check makes the host wait for the GPU in every step.
    """
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
