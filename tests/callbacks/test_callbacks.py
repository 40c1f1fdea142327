"""The data module and the callbacks in a user's own Trainer, with the user's own module."""

import numpy as np
import pytest
import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.loggers import CSVLogger

from gda_lightning import theory
from gda_lightning.callbacks import GapMonitor, SampleGrid
from gda_lightning.datamodules import GDADataModule
from gda_lightning.errors import InputError
from tests.helpers import read_csv


class AlwaysZero(LightningModule):
    """Answers class 0 in eval mode only, so its error is the share of other labels."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.full((2, 2), 1.5))

    def forward(self, images):
        return torch.tensor([0.0, 1.0] if self.training else [1.0, 0.0]).expand(len(images), 2)

    def training_step(self, batch, batch_idx):
        assert self.training
        return 0 * self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def with_error(rate, count):
    labels = (np.arange(count) < round(rate * count)).astype(int)
    return np.full((count, 4, 4), 255, np.uint8), labels


def fit(*callbacks, **sets):
    sets = {
        "real": with_error(0.1, 100),
        "synthetic": with_error(0.2, 300),
        "validation": with_error(0.5, 200),
        "heldout_synthetic": with_error(0.3, 50),
        **sets,
    }
    trainer = Trainer(
        accelerator="cpu",
        max_epochs=2,
        limit_val_batches=0,
        callbacks=list(callbacks),
        logger=CSVLogger("logs", version=0),
        enable_progress_bar=False,
    )
    trainer.fit(AlwaysZero(), datamodule=GDADataModule(**sets, batch_size=100))


def test_planted_errors_give_the_gap_and_its_parts():
    fit(monitor := GapMonitor(evaluations=4))
    assert [record["step"] for record in monitor.history] == [2, 4, 6, 8]
    expected = {"train": 0.175, "heldout": 0.5, "gap": 0.325, "divergence": 0.15, "mixed": 0.175}
    last = read_csv("logs/lightning_logs/version_0/metrics.csv")[-1]
    assert {key: float(last[f"gap/{key}"]) for key in expected} == pytest.approx(expected)
    assert float(last["gap/se"]) == pytest.approx((0.25 / 200) ** 0.5)
    assert float(last["capacity/log_M_estimate"]) == pytest.approx(np.log(np.log(2) + 4 * 3))


def test_unmeasured_inputs_take_their_worst_case_and_say_so():
    fit(monitor := GapMonitor(evaluations=1))
    bound = monitor.history[-1]["bound"]
    assert bound["terms"] == theory.gda_bound(100, 300, beta=1, tv=1, tau=1).terms
    assert (bound["label"], bound["vacuous"]) == ("order", True)
    assert "worst case" in bound["inputs"]["beta"]["source"]
    assert bound["with_constants"]["label"] == "guarantee"


def test_a_measured_input_makes_the_bound_an_estimate():
    fit(monitor := GapMonitor(evaluations=1, tv=0.2))
    bound = monitor.history[-1]["bound"]
    assert bound["terms"]["divergence"] == pytest.approx(0.75 * 0.2)
    assert bound["label"] == bound["with_constants"]["label"] == "estimate"


def test_without_spare_rows_the_parts_are_null_and_the_gap_stays():
    fit(monitor := GapMonitor(evaluations=1), heldout_synthetic=None)
    gap = monitor.history[-1]["gap"]
    assert (gap["gap"], gap["divergence"], gap["mixed"]) == (pytest.approx(0.325), None, None)


def test_a_large_set_is_measured_on_one_random_subsample():
    fit(monitor := GapMonitor(evaluations=2, samples=150))
    first, second = (record["errors"]["train_synthetic"] for record in monitor.history)
    assert first == second
    assert first["n"] == 150
    assert 0 < first["se"] < 0.03
    assert first["error"] == pytest.approx(0.2, abs=3 * first["se"])


def test_the_gap_needs_held_out_images():
    with pytest.raises(InputError, match="held-out"):
        fit(GapMonitor(), validation=None)


def test_the_grid_shows_synthetic_images_beside_real_ones():
    images, labels = with_error(0.2, 300)
    fit(grid := SampleGrid(["cat", "dog"], "grid.png"), synthetic=(images // 255 * 77, labels))
    assert (np.asarray(grid.image) == 77).mean() > 0.1
