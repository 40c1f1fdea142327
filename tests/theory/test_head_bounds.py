"""The stability bound and the PAC-Bayes bounds of a linear head, on planted features."""

import math

import numpy as np
import pytest
from scipy import stats
from scipy.special import gammaln
from sklearn.linear_model import Ridge

from gda_lightning import theory
from gda_lightning.theory import random_head
from gda_lightning.theory.stable_head import RIDGE, Projection, class_sums

CLASSES, WIDTH, DELTA = 3, 6, 0.1


def blobs(rng, count, apart=3.0):
    labels = rng.integers(CLASSES, size=count)
    return rng.normal(size=(count, WIDTH)) + apart * np.eye(WIDTH)[labels], labels


def test_the_projection_is_scikit_learns_ridge():
    features, labels = blobs(np.random.default_rng(0), 5000)
    scale = 1 / (features.std(0) * math.sqrt(WIDTH))
    ridge = Ridge(RIDGE * 5000).fit(features * scale, np.eye(CLASSES)[labels])
    found = Projection.fitted(features, labels, CLASSES).directions
    np.testing.assert_allclose(found, (ridge.coef_ * scale).T, atol=1e-9)


def test_beta_is_reached_and_never_passed_by_replacing_one_point():
    rng = np.random.default_rng(0)
    (features, labels), synthetic, probes = blobs(rng, 30), blobs(rng, 300), blobs(rng, 3000, 0)
    before, changes = theory.stable_head((features, labels), synthetic, CLASSES), []
    for row in range(30):
        for label, sign in ((labels[row], -1), ((labels[row] + 1) % CLASSES, 1)):
            other, other_labels = features.copy(), labels.copy()
            centre = before.projection.centre
            other[row], other_labels[row] = centre + sign * 99 * (features[row] - centre), label
            after = theory.stable_head((other, other_labels), synthetic, CLASSES)
            changes.append(np.abs(after.margins(*probes) - before.margins(*probes)).max())
    assert 0.99 * before.beta < max(changes) / before.margin <= before.beta * (1 + 1e-9)


@pytest.mark.parametrize(("apart", "useful"), [(3.0, True), (0.0, False)])
def test_the_stability_bound_covers_the_true_error(apart, useful):
    rng = np.random.default_rng(0)
    population, totals, errors = blobs(rng, 4000, apart), [], []
    for _ in range(100):
        head = theory.stable_head(blobs(rng, 100, apart), blobs(rng, 3000), CLASSES, DELTA)
        totals.append(head.bound.total)
        errors.append((head.margins(*population) <= 0).mean())
    assert np.less(totals, errors).mean() <= DELTA
    assert (np.mean(totals) < 0.6) == useful


def test_more_synthetic_points_shrink_beta_and_a_poor_generator_shows_in_the_ramp_loss():
    rng = np.random.default_rng(0)
    real, (features, labels) = blobs(rng, 200), blobs(rng, 20_000)
    few, many, mislabelled = (
        theory.stable_head(real, x, CLASSES)
        for x in ((features[:2000], labels[:2000]), (features, labels), (features, 2 - labels))
    )
    assert many.beta < few.beta / 2
    assert many.bound.total < few.bound.total < mislabelled.bound.total
    assert mislabelled.bound.terms["ramp_loss"] > 0.6


def test_the_randomised_error_is_that_of_drawn_weights():
    rng = np.random.default_rng(0)
    features, labels = blobs(rng, 50)
    points, mean = theory.unit_features(features), 2 * np.eye(CLASSES, WIDTH)
    drawn = (points @ (mean + rng.normal(size=(20_000, *mean.shape))).swapaxes(1, 2)).argmax(2)
    exact = random_head.randomised_error(points @ mean.T, labels)
    assert exact == pytest.approx((drawn != labels).mean(), abs=0.004)
    two = random_head.randomised_error(np.array([[1.0, 0.0]]), np.array([0]))
    assert two == pytest.approx(stats.norm.cdf(-(0.5**0.5)), abs=1e-12)
    assert random_head.randomised_error(np.zeros((1, 1000)), np.array([0])) == pytest.approx(0.999)


@pytest.mark.parametrize("shift", [0.0, 3.0])
def test_the_kl_from_the_generators_prior_is_just_above_a_sampled_one(shift):
    d, mean = 40, np.full(40, shift / 40**0.5)
    drawn = mean + np.random.default_rng(0).normal(size=(40_000, d))
    radii = np.linalg.norm(drawn, axis=1)
    log_sphere = math.log(2) + d / 2 * math.log(math.pi) - gammaln(d / 2) + (d - 1) * np.log(radii)
    log_prior = stats.gamma.logpdf(radii, d, scale=d**-0.5) - log_sphere
    sampled = (stats.multivariate_normal(mean).logpdf(drawn) - log_prior).mean()
    assert sampled < random_head.kl_from_generator_prior(mean, np.zeros(d)) < sampled + 0.35


def test_no_replaced_point_moves_the_prior_by_more_than_epsilon():
    features, labels = blobs(np.random.default_rng(0), 20)
    points, moves = theory.unit_features(features), []
    before = random_head.generator_centre(class_sums(points, labels, CLASSES), 0.01)
    for label in range(CLASSES):
        sums = class_sums(np.r_[-points[:1], points[1:]], np.r_[label, labels[1:]], CLASSES)
        shift = np.linalg.norm(random_head.generator_centre(sums, 0.01) - before)
        moves.append(math.sqrt(sums.size) * shift)  # The most that any log density changes.
    assert max(moves) == pytest.approx(0.01)


@pytest.mark.slow
@pytest.mark.parametrize("apart", [3.0, 0.0])
def test_all_five_certificates_cover_the_true_error_at_once(apart):
    rng, failed, best = np.random.default_rng(0), [], []
    population, truth = blobs(rng, 1500, apart)
    for _ in range(25):
        features, labels = blobs(rng, 80, apart)
        head = class_sums(features[:40], labels[:40], CLASSES) / 40
        problem = theory.HeadProblem(theory.unit_features(features), labels, features[40:] @ head.T)
        logits, points, margins = population @ head.T, theory.unit_features(population), []
        for choice in (choices := problem.choices(DELTA / 5)).values():
            error = (logits.argmax(1) != truth).mean()
            if drawn := choice.posterior:
                scores = drawn.sharpness * logits + points @ drawn.mean.T
                error = ((scores + rng.normal(size=scores.shape)).argmax(1) != truth).mean()
            margins.append(choice.bound.total - error)
        failed.append(min(margins) < 0)
        best.append(min(x.bound.total for x in choices.values()))
    assert np.mean(failed) <= DELTA
    assert (np.mean(best) < 0.3) == bool(apart)
