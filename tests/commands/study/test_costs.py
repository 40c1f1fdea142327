"""A dry run's clock, against work whose duration is planted."""

import pytest

from gda_lightning.classifier import Classifier
from gda_lightning.commands.study import costs
from gda_lightning.engine import stopwatch
from gda_lightning.run.config import RunSettings
from gda_lightning.run.inputs import load_data
from tests.helpers import QUICK


def test_warming_up_is_not_taken_for_steady_time(monkeypatch):
    clock, seen, forward = [0.0], set(), Classifier.forward

    def timed(self, images):
        """Each network takes a further second for its first batch."""
        clock[0] += 0.001 * len(images) + (self not in seen)
        seen.add(self)
        return forward(self, images)

    monkeypatch.setattr(Classifier, "forward", timed)
    monkeypatch.setattr(stopwatch, "perf_counter", lambda: clock[0])
    settings = RunSettings.read(QUICK)
    data = load_data(settings)
    with costs.as_one_worker(settings, data, 1) as watch:
        cost = costs.time_classifier(settings, data, watch)
    assert cost.per_step == pytest.approx(0.001 * settings.batch_size)
    assert cost.per_evaluation == pytest.approx(0.001)
