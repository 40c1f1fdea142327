import numpy as np
import pytest
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint

from gda_lightning.classifier.timm.fine_tuning import FineTuner, warm_cosine
from gda_lightning.classifier.timm.network import TimmNetwork
from gda_lightning.datamodules import GDADataModule
from gda_lightning.engine.trainers import quiet_lightning
from tests.tiny_models import save_tiny

STEPS = 10


def tuner(folder, **settings):
    torch.manual_seed(0)
    network = TimmNetwork(str(folder), 10, True, None)
    return FineTuner(network, 10, network.classifier, **settings)


def fit(module, digits, callback, resume=None):
    trainer = Trainer(
        accelerator="cpu",
        max_epochs=1,
        callbacks=[callback],
        logger=False,
        enable_checkpointing=isinstance(callback, ModelCheckpoint),
        enable_progress_bar=False,
        enable_model_summary=False,
        limit_val_batches=0,
    )
    data = GDADataModule(digits.train, batch_size=8, steps=STEPS)
    with quiet_lightning():
        trainer.fit(module, datamodule=data, ckpt_path=resume, weights_only=True)


class Moves(Callback):
    """Each weight's largest change in each step."""

    def __init__(self):
        self.steps = []

    def on_train_batch_start(self, trainer, module, *_):
        self.before = {name: x.detach().clone() for name, x in module.named_parameters()}

    def on_train_batch_end(self, trainer, module, *_):
        weights = dict(module.named_parameters())
        assert all(x.grad is not None for x in weights.values())  # Or DDP would stop.
        self.steps.append(
            {name: (x - self.before[name]).abs().max().item() for name, x in weights.items()}
        )


def test_the_schedule_is_that_of_transformers():
    from transformers import get_cosine_schedule_with_warmup

    schedule = get_cosine_schedule_with_warmup(torch.optim.SGD([torch.zeros(1)]), 10, 100)
    # Ours rises a step sooner, so that the first step is not wasted.
    expected = [schedule.lr_lambdas[0](step + (step < 10)) for step in range(100)]
    np.testing.assert_allclose([warm_cosine(step, 100, 0.1) for step in range(100)], expected)
    assert [warm_cosine(step, 1, 0.1) for step in (-3, -1, 0)] == [0, 0, 1]


@pytest.mark.parametrize(("kind", "share"), [("resnet10t", 0.3), ("test_vit", 0.03)])
def test_the_head_moves_first_and_lower_layers_more_slowly(kind, share, digits, tmp_path):
    save_tiny(kind, tmp_path / "model")
    module, moves = tuner(tmp_path / "model", lr=0.01, head_first=0.3), Moves()
    fit(module, digits, moves)
    *body, head_weight, head_bias = moves.steps[0]
    for step in moves.steps[:3]:
        assert [name for name, change in step.items() if change] == [head_weight, head_bias]
    assert moves.steps[0][head_bias] == pytest.approx(0.01, rel=1e-3)  # Adam's first step
    assert moves.steps[3][body[-1]] > 0

    module, moves = tuner(tmp_path / "model", lr=0.01, head_first=0, weight_decay=0), Moves()
    fit(module, digits, moves)
    assert moves.steps[0][body[-1]] == pytest.approx(0.01 * share, rel=0.02)
    assert moves.steps[0][body[0]] == pytest.approx(0.001 * share, rel=0.02)


@pytest.mark.filterwarnings("ignore:Be aware that when using")
def test_resuming_is_exact(digits, tmp_path):
    save_tiny("resnet10t", tmp_path / "model")
    whole, resumed = tuner(tmp_path / "model"), tuner(tmp_path / "model")
    fit(whole, digits, ModelCheckpoint("saved", "{step}", every_n_train_steps=4, save_top_k=-1))
    fit(resumed, digits, moves := Moves(), "saved/step=4.ckpt")
    assert len(moves.steps) == STEPS - 4
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
