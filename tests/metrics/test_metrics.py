"""Metrics against scikit-learn, balancing, calibration, and the pictures of a run's answers."""

import json
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax
from sklearn import metrics as reference
from sklearn.utils.class_weight import compute_class_weight

from gda_lightning.datamodules import ImageSet
from gda_lightning.errors import InputError, RunError
from gda_lightning.metrics import scores as metrics
from gda_lightning.metrics.calibration import (
    Calibration,
    fit_calibration,
    fit_temperature,
    frequency_ratios,
    weight_correction,
)
from gda_lightning.metrics.scores import (
    METRICS,
    Scores,
    image_scores,
    measure,
    no_skill_warning,
    score,
)
from gda_lightning.report import lettering
from gda_lightning.report.confusion_figure import draw_confusion, shown_counts
from gda_lightning.report.mistakes import draw_mistakes, most_confident_mistakes

NAMES = [
    "ромашка",
    "向日葵",
    "$x^$\n\udcff",
    "",
    "long " * 60 + "1",
    "long " * 30 + "2" + "long " * 30,
]


def answers(count, classes, seed=0):
    """Some classes have no image, and the first is never predicted if there are over two."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(rng.permutation(classes)[: max(2, classes * 2 // 3)], count)
    logits = rng.normal(size=(count, classes)).round(1)
    logits[np.arange(count), labels] += 1
    logits[:, 0] -= 20 * (classes > 2)
    return softmax(logits, 1).astype(np.float32), labels


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("count", "classes"), [(30, 2), (9, 3), (200, 7), (60, 129), (90, 300)])
def test_scores_are_scikit_learns(count, classes):
    probabilities, labels = answers(count, classes)
    scores, predicted, every = score(probabilities, labels), probabilities.argmax(1), range(classes)
    areas = [reference.roc_auc_score(labels == x, probabilities[:, x]) for x in set(labels)]
    assert scores.metrics == pytest.approx(
        {
            "accuracy": reference.accuracy_score(labels, predicted),
            "balanced_accuracy": reference.balanced_accuracy_score(labels, predicted),
            "macro_f1": reference.f1_score(labels, predicted, average="macro"),
            "auroc": np.mean(areas),
        }
    )
    recall = reference.recall_score(
        labels, predicted, labels=every, average=None, zero_division=np.nan
    )
    np.testing.assert_allclose(np.array(scores.recall, float), recall)
    drawn, matrix = shown_counts(scores)
    expected = reference.confusion_matrix(labels, predicted, labels=every)
    assert np.array_equal(matrix, expected[drawn][:, drawn])
    assert scores.confusion == [(*x, expected[*x]) for x in np.argwhere(expected)]
    assert Scores.from_json(json.loads(json.dumps(scores.as_dict(), allow_nan=False))) == scores


def test_one_class_has_no_auroc_and_bad_answers_are_refused():
    scores = score(np.array([[0.9, 0.1]]), np.array([0]))
    assert (scores.metrics["auroc"], scores.recall) == (None, [1, None])
    with pytest.raises(InputError, match=r"0\.\.1; got 2"):
        score(np.array([[0.9, 0.1]]), np.array([2]))
    with pytest.raises(RunError, match="not numbers"):
        score(np.full((1, 2), np.nan), np.array([0]))


def test_ten_thousand_classes_take_little_room(tmp_path):
    probabilities, labels = answers(50, 10_000)
    tracemalloc.start()
    scores = score(probabilities, labels)
    draw_confusion(scores, [*map(str, range(10_000))], tmp_path / "confusion.png")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30e6
    assert len(json.dumps(scores.as_dict())) < 100_000
    _, matrix = shown_counts(scores)
    assert matrix.sum() - matrix.trace() == (probabilities.argmax(1) != labels).sum()


def test_the_warning_is_for_classifiers_that_a_constant_would_match():
    labels = np.repeat([0, 1], [10, 90])

    def warning(predicted, metric):
        return no_skill_warning(score(np.eye(2)[predicted], labels), ["bad", "ok"], metric)

    assert "predicts 'ok' for all 100" in warning(np.ones(100, int), "auroc")
    cautious = np.repeat([0, 1], [30, 70])
    assert "80.0%, and always predicting 'ok' gives 90.0%" in warning(cautious, "accuracy")
    assert warning(cautious, "balanced_accuracy") is None
    assert "50.0%" in warning(np.arange(100) % 2, "balanced_accuracy")
    assert not any(warning(labels, metric) for metric in metrics.METRICS)


def test_which_sets_are_uneven(digits):
    mnist, all_flowers, tiny = [5421, 6742], [633, 898, 641, 699, 799], [1, 2, 0]
    for counts in (np.bincount(digits.train.labels), mnist, all_flowers, tiny):
        assert not metrics.classes_are_uneven(np.array(counts))
    for counts in ([58, 1065, 602], [30, 70]):
        assert metrics.classes_are_uneven(np.array(counts))


def test_class_weights_are_scikit_learns():
    counts, present = np.array([5, 0, 20, 75]), np.array([0, 2, 3])
    expected = compute_class_weight("balanced", classes=present, y=np.arange(4).repeat(counts))
    assert metrics.class_weights(counts) == pytest.approx(np.insert(expected, 1, 0))


@pytest.mark.parametrize("m_G", [1, 7, 60, 1000])
def test_balancing_is_giving_each_image_to_the_rarest_class(m_G):
    counts = np.array([40, 0, 3, 3, 12, 100])
    filled = np.where(counts, counts, np.inf)
    for _ in range(m_G):
        filled[filled.argmin()] += 1
    frequencies = metrics.balancing_frequencies(counts, m_G)
    assert (frequencies.sum(), frequencies[1]) == (pytest.approx(1), 0)
    assert np.abs(counts + m_G * frequencies - filled)[counts > 0].max() < 1


@pytest.mark.parametrize("planted", [0.02, 1, 6])
def test_a_planted_temperature_is_found(planted):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(4000, 5))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    temperature = fit_temperature(planted * logits, labels)
    assert temperature == pytest.approx(planted, rel=0.05)
    assert np.array_equal(
        Calibration(temperature).probabilities(planted * logits).argmax(1), logits.argmax(1)
    )


@pytest.mark.parametrize("count", [1, 8, 500])
@pytest.mark.parametrize("margin", [0.1, 50])
def test_a_perfect_score_gives_laplaces_confidence(count, margin):
    labels = np.arange(count) % 2
    logits = np.column_stack([margin * np.eye(2)[labels], np.full(count, -np.inf)])
    doubt = 1 - Calibration(fit_temperature(logits, labels)).probabilities(logits).max(1)
    assert doubt == pytest.approx(1 / (count + 2), rel=0.02)


def test_images_that_say_nothing_leave_the_temperature_alone():
    assert fit_temperature(np.zeros((0, 3)), np.zeros(0, int)) == 1
    assert fit_temperature(np.zeros((6, 3)), np.arange(6) % 3) == pytest.approx(1, abs=0.01)
    logits, labels = np.tile([1.0, 0, -1e5], (100, 1)), np.repeat([0, 1, 2], [72, 27, 1])
    assert fit_temperature(logits, labels) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("shape", [(2, 2), (300, 40)])
def test_the_picture_shows_the_surest_mistakes_first_and_no_right_answer(shape, tmp_path):
    colours = np.array([[1, 2, 200], [1, 200, 3], [200, 2, 3]], np.uint8)
    images = ImageSet(np.broadcast_to(colours[:, None, None], (3, *shape, 3)), [1, 0, 1])
    probabilities = np.array([[0.6, 0.4], [0.99, 0.01], [0.9, 0.1]])
    predictions = probabilities.argmax(1)
    assert most_confident_mistakes(images, probabilities, predictions).tolist() == [2, 0]
    images = images.named(NAMES[2:5])
    draw_mistakes(images, probabilities, predictions, NAMES[:2], tmp_path / "m.png", "test")
    page = np.array(Image.open(tmp_path / "m.png"))
    second, right, first = (np.nonzero((page == x).all(2))[1] for x in colours)
    assert first.max() < second.min()
    assert not len(right)
    right_answers = np.eye(2)[images.labels], images.labels
    draw_mistakes(images, *right_answers, NAMES[:2], tmp_path / "m.png", "test")
    assert Image.open(tmp_path / "m.png").height < 50


def test_the_confusion_figure_has_true_classes_in_rows(tmp_path):
    scores = score(np.eye(6)[[0, 0]], np.array([0, 5]))
    draw_confusion(scores, NAMES, tmp_path / "c.png")
    page = np.array(Image.open(tmp_path / "c.png"))
    right, wrong = (np.argwhere((page == x).all(2)).min(0) for x in ((0, 114, 178), (213, 94, 0)))
    assert (wrong - right).tolist() == [5 * 72, 0]


def test_names_fit_their_room_and_stay_distinct(monkeypatch):
    monkeypatch.setattr(lettering, "_installed_fonts", list)
    names = lettering.distinct_names([*NAMES, "long " * 61 + "1"], range(7), 12, 150)
    lines = [lettering.fitted(name, 12, 150) for name in names]
    assert len({text for text, _ in lines}) == 7
    assert all(font.getlength(text) <= 150 for text, font in lines)
    assert [lettering.fitted(x, 12, 150)[0] for x in ("ромашка", "猫")] == ["ромашка", r"\u732b"]


@pytest.mark.parametrize("metric", METRICS)
def test_each_images_score_is_its_jackknife_pseudo_value(metric):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 150, p=[0.55, 0.25, 0.2])
    probabilities = softmax(rng.normal(size=(150, 3)) + 1.5 * np.eye(3)[labels], 1)
    whole, rows = measure(metric, probabilities, labels), np.arange(150)
    without = [measure(metric, probabilities[rows != x], labels[rows != x]) for x in rows[:40]]
    found = image_scores(metric, probabilities, labels)
    assert found.mean() == pytest.approx(whole)
    np.testing.assert_allclose(found[:40], 150 * whole - 149 * np.array(without), atol=0.05)


@pytest.mark.parametrize("felt", [1.0, 0.4], ids=["weights felt in full", "in part"])
def test_calibration_gives_bayes_posterior_and_keeps_the_weighted_decision(felt):
    rng, counts = np.random.default_rng(0), np.array([9, 1])
    labels = (rng.random(20_000) < 0.1).astype(int)
    points = rng.normal(2.0 * labels - 1)
    log_odds = 2 * points + np.log(1 / 9)  # Bayes' rule for unit Gaussians at -1 and 1.
    logits = 3 * np.column_stack([0 * points, log_odds + felt * np.log(9)])
    found = fit_calibration(logits, labels, frequency_ratios(np.ones(2), counts), None)
    probabilities = found.probabilities(logits)
    np.testing.assert_allclose(probabilities[:, 1], 1 / (1 + np.exp(-log_odds)), atol=0.03)
    assert np.array_equal(found.predict(probabilities), logits.argmax(1))
    assert frequency_ratios(30 * counts, counts) is None


def test_a_refit_that_is_given_the_fitted_values_gives_the_same_probabilities():
    rng, ratios = np.random.default_rng(0), np.array([0.55, 5.0])
    labels = (rng.random(2000) < 0.1).astype(int)
    logits = 4 * (np.eye(2)[labels] + rng.normal(size=(2000, 2))) + np.log(ratios)
    fitted = fit_calibration(logits, labels, ratios, None)
    exponent = weight_correction(fitted, ratios)
    refit = fit_calibration(logits[:0], labels[:0], ratios, fitted.temperature, exponent)
    assert abs(exponent - 1) > 0.05
    np.testing.assert_allclose(refit.probabilities(logits), fitted.probabilities(logits))
