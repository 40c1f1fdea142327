"""The paper's findings are read off planted test scores, and the small experiment is complete."""

import numpy as np
import pytest

import gda_lightning
from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.scoreboard import Scoreboard
from gda_lightning.commands.study.table2 import curves
from gda_lightning.metrics.intervals import HeldOut

PLANTED = {
    ("cdcgan", "none"): (0.05, True),
    ("stylegan2_ada", "none"): (-0.05, False),
    ("cdcgan", "standard"): (-0.05, True),
    ("stylegan2_ada", "standard"): (0.05, False),
    ("edm", "standard"): (0.0, None),
}


def test_each_finding_is_judged_in_its_own_direction():
    rng, images = np.random.default_rng(0), 4000
    board = Scoreboard.without_folds(HeldOut.of(np.zeros(images, int), None, "accuracy"))
    for (generator, augment), (gain, _) in PLANTED.items():
        for m_G, accuracy in ((0, 0.8), (10, 0.8 + gain / 2), (20, 0.8 + 3 * gain / 2)):
            arm = Arm.of({"generator": generator, "mG": m_G, "model": "x", "augment": augment})
            board.scores[arm] = list(1.0 * (rng.random((4, images)) < accuracy))
    found = {
        (x.generator, x.augment): (x.gain.gain, x.appears) for x in curves(board, board.scores)
    }
    assert found == {key: (pytest.approx(x, abs=0.012), y) for key, (x, y) in PLANTED.items()}


@pytest.mark.slow
def test_the_small_experiment_has_arms_at_equal_epochs_and_at_equal_steps():
    keys = {"data": "digits", "data.size": 8, "data.validation": None, "mS": 640, "study.seeds": 1}
    keys["study.dry_run"] = True
    trials = gda_lightning.study(experiment="table2_small", **keys)["cells"]
    assert len(trials) == 2 * 2 * (1 + 3 * 3)
    for trial in trials:
        at_equal_epochs = 20 * -(-(640 + trial["m_G"]) // 64)
        assert trial["steps"] == (at_equal_epochs if "epochs" in trial["overrides"] else 1250)
