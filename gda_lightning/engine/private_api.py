"""Holds the only use of a dependency's private API. A test fails when that API changes."""

from pytorch_lightning import Trainer


def skip_lightnings_signal_check(trainer: Trainer) -> None:
    """Turn off Lightning's SIGTERM broadcast, which has no public switch.

    Under DDP it makes the host wait for the GPU in every step, and our own check runs every few
    steps. If Lightning renames the method, only the speed is lost.
    """
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
