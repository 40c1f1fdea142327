"""The one private part of a dependency that is used. A test fails when it changes."""

from pytorch_lightning import Trainer


def skip_lightnings_signal_check(trainer: Trainer) -> None:
    """Under DDP it makes the host wait for the GPU in every step, and has no public switch.

    Our own check runs every few steps. If the method is renamed, this only loses the speed.
    """
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
