"""Fails when a private part of a dependency that we rely on changes."""

import inspect

from pytorch_lightning import Trainer

from gda_lightning.engine.private_api import skip_lightnings_signal_check


def test_lightning_still_checks_for_signals_through_the_method_that_we_replace():
    trainer = Trainer(accelerator="cpu", logger=False)
    loop = trainer.fit_loop.epoch_loop
    skip_lightnings_signal_check(trainer)
    assert "self._broadcast_sigterm_tensor()" in inspect.getsource(loop.advance)
    assert "_broadcast_sigterm_tensor" in vars(loop)
