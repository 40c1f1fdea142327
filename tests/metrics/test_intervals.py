"""Confidence intervals and standard errors, against SciPy and by their coverage in simulations."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from gda_lightning.callbacks.error_rates import ErrorRate
from gda_lightning.errors import InputError
from gda_lightning.metrics.intervals import error_rate_se
from gda_lightning.metrics.scores import METRICS, score


def clustered(rng, groups_per_class, mean_size=8, correlation=0.8):
    """Return probabilities, labels and groups. Most of the logits' noise is a group's own."""
    classes, count = len(groups_per_class), sum(groups_per_class)
    groups = np.repeat(np.arange(count), rng.geometric(1 / mean_size, count))
    labels = np.repeat(np.arange(classes), groups_per_class)[groups]
    logits = 1.5 * np.eye(classes)[labels]
    logits += np.sqrt(correlation) * rng.normal(size=(count, classes))[groups]
    logits += np.sqrt(1 - correlation) * rng.normal(size=logits.shape)
    return softmax(logits, 1), labels, groups


@pytest.mark.slow
@pytest.mark.parametrize("groups_per_class", [[20, 20], [20, 3, 3, 2, 2, 1]])
def test_intervals_cover_the_truth_only_if_they_count_groups(groups_per_class):
    rng = np.random.default_rng(0)
    truth = score(*clustered(rng, [1000 * x for x in groups_per_class])).metrics

    def covers(scores):
        return [low <= truth[name] <= high for name, (low, high) in scores.intervals.items()]

    draws = [clustered(rng, groups_per_class) for _ in range(300)]
    with_groups = np.mean([covers(score(*draw)) for draw in draws], 0)
    without_groups = np.mean([covers(score(*draw[:2])) for draw in draws], 0)
    # 300 draws measure a coverage to about 0.03. AUROC's skew costs it two or three points.
    assert with_groups[:3].min() > 0.91
    assert with_groups[3] > 0.88
    assert with_groups[0] < 0.99
    assert without_groups[:3].max() < 0.8


def test_groups_change_no_metric_and_single_images_change_no_interval():
    probabilities, labels, groups = clustered(np.random.default_rng(0), [10, 5, 3])
    plain, grouped = score(probabilities, labels), score(probabilities, labels, groups)
    assert (grouped.metrics, grouped.recall) == (plain.metrics, plain.recall)
    assert (plain.groups, grouped.groups) == (len(labels), 18)
    names = np.array([f"patient {x}" for x in range(len(labels))], object)
    singles = score(probabilities, labels, names)
    for name in METRICS:
        assert singles.intervals[name] == pytest.approx(plain.intervals[name])


@pytest.mark.parametrize("correct", [0, 1700, 2000])
def test_the_accuracy_of_independent_images_has_wilsons_interval(correct):
    predicted = (np.arange(2000) >= correct).astype(int)
    found = score(np.eye(2)[predicted], np.zeros(2000, int)).intervals["accuracy"]
    expected = stats.binomtest(correct, 2000).proportion_ci(method="wilson")
    assert found == pytest.approx(expected, abs=1e-4)


def test_copies_of_each_image_do_not_narrow_the_intervals():
    probabilities, labels, _ = clustered(np.random.default_rng(0), [60, 40], mean_size=1)
    copies = np.repeat(np.arange(100), 10)
    once, copied = (
        score(probabilities, labels),
        score(probabilities[copies], labels[copies], copies),
    )
    for name in ("accuracy", "balanced_accuracy"):
        assert np.ptp(copied.intervals[name]) == pytest.approx(
            np.ptp(once.intervals[name]), rel=0.1
        )


def test_one_group_says_nothing_and_groups_must_match_the_images():
    probabilities, labels, groups = clustered(np.random.default_rng(0), [3, 3])
    assert set(score(probabilities, labels, 0 * groups).intervals.values()) == {(0, 1)}
    with pytest.raises(InputError, match="groups"):
        score(probabilities, labels, groups[1:])


def test_the_standard_error_of_an_error_rate_counts_groups():
    wrong, copies = np.arange(50) < 10, np.repeat(np.arange(50), 20)
    assert error_rate_se(wrong, np.arange(50)) == error_rate_se(wrong)
    assert error_rate_se(wrong) == pytest.approx(np.sqrt(0.2 * 0.8 / 50))
    assert error_rate_se(wrong, np.arange(50) % 5) == error_rate_se(wrong)  # These groups agree.
    assert ErrorRate.of(wrong[copies], copies).se == pytest.approx(stats.sem(wrong), rel=1e-3)
    assert ErrorRate.of(wrong[copies], copies, population=1000).se == 0
