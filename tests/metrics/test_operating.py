"""The operating point on normal scores, whose true recall and false alarms are known."""

import numpy as np
import pytest
from scipy.stats import norm

from gda_lightning.classifier.training import Operating
from gda_lightning.metrics.operating import Alarms
from gda_lightning.run.operating import choose_threshold

SEPARATION = 2.5


def alarms(rng, groups, size=1):
    """A positive image scores N(SEPARATION, 1), mostly by its group. As many are negative."""
    shared = rng.normal(size=2 * groups).repeat(size)
    noise = 0.9 * shared + np.sqrt(1 - 0.9**2) * rng.normal(size=len(shared))
    is_positive = np.arange(len(noise)) < groups * size
    numbers = np.arange(2 * groups).repeat(size)
    return Alarms(norm.cdf(noise + SEPARATION * is_positive), is_positive, numbers)


@pytest.mark.parametrize("size", [1, 8])
def test_the_recall_holds_as_often_as_stated(size):
    rng, wanted = np.random.default_rng(0), Operating(negative="good", recall=0.9)
    thresholds = [choose_threshold(wanted, alarms(rng, 100, size))[0] for _ in range(300)]
    recalls = norm.sf(norm.ppf(thresholds) - SEPARATION)
    assert np.mean(recalls < 0.9) <= 0.05
    assert np.median(recalls) < 0.985


def test_too_few_groups_catch_everything_and_state_what_they_show():
    found = alarms(np.random.default_rng(0), 20, size=10)
    threshold, limit = choose_threshold(Operating(negative="good"), found)
    assert found.rates(threshold).recall.value == 1
    assert limit == pytest.approx(0.05 ** (1 / 20))


def test_the_specificitys_standard_error_includes_the_thresholds_noise():
    rng = np.random.default_rng(0)
    draws = np.array([alarms(rng, 300).specificity_scores(0.9) for _ in range(300)])
    values, errors = draws.mean(1), draws.std(1) / np.sqrt(draws.shape[1])
    assert values.mean() == pytest.approx(norm.cdf(SEPARATION + norm.ppf(0.1)), abs=0.01)
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(values.std(), rel=0.15)
