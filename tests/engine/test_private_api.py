"""Fails when a private part of a dependency that we rely on changes."""

import inspect

from pytorch_lightning import Trainer

from gda_lightning.engine.private_api import disable_signal_handling


def test_lightning_still_handles_signals_through_the_methods_that_we_replace():
    trainer = Trainer(accelerator="cpu", logger=False)
    loop = trainer.fit_loop.epoch_loop
    disable_signal_handling(trainer)
    assert "self._broadcast_sigterm_tensor()" in inspect.getsource(loop.advance)
    assert "_broadcast_sigterm_tensor" in vars(loop)
    assert "self._signal_connector.register_signal_handlers()" in inspect.getsource(Trainer._run)
    assert "register_signal_handlers" in vars(trainer._signal_connector)
