"""A dry run's clock, against work whose duration is planted."""

import pytest

from gda_lightning.classifier import Classifier
from gda_lightning.commands.study import timing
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
    monkeypatch.setattr(timing, "perf_counter", lambda: clock[0])
    data = load_data(settings := RunSettings.read(QUICK))
    with timing.as_one_worker(settings, data, 1) as watch:
        step, per_image, _ = timing.classifier_costs(settings, data, watch)
    assert (step, per_image) == pytest.approx((0.001 * settings.batch_size, 0.001))
