"""The PAC-Bayes library, and coverage where the true risk is known."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from gda_lightning import theory
from gda_lightning.commands.certify.posterior import Scorer, certify_tail, prior_about
from gda_lightning.theory import finite

TOY_RISKS = theory.toy_risk(finite.THRESHOLDS, finite.TOY_SHIFT, finite.TOY_SIGMA)


def test_the_inverse_kl_spends_its_budget_and_rounds_up():
    for q, budget in np.random.default_rng(0).uniform(0, 0.6, (100, 2)):
        p = theory.kl_inverse(q, budget)
        assert budget - 1e-15 <= stats.entropy([q, 1 - q], [p, 1 - p]) < budget + 1e-9


def test_one_replaced_point_moves_a_gibbs_prior_by_at_most_epsilon():
    rng = np.random.default_rng(0)
    for _ in range(200):
        errors, change = rng.integers(1, 50, 6), rng.integers(-1, 2, 6)
        first, second = (theory.gibbs_prior(x, 0.3) for x in (errors, errors + change))
        assert np.abs(np.log(first / second)).max() <= 0.3
        assert stats.entropy(first, second) <= theory.neighbouring_priors_kl(0.3)


@pytest.mark.parametrize("m", [None, 4, 6])
def test_monte_carlo_nears_the_exact_complexity_which_the_limit_covers(m):
    losses = np.random.default_rng(0).integers(0, 2, (7, 12))
    exact, drawn = theory.sample_rademacher(losses, m), theory.sample_rademacher(losses, m, 50_000)
    assert drawn.value == pytest.approx(exact.value, abs=0.01)
    assert drawn.label == "estimate"
    limit = (
        theory.transductive_rademacher_limit(7, m, 12 - m) if m else theory.rademacher_limit(7, 12)
    )
    assert exact.value <= limit


@pytest.mark.parametrize("distance", ["renyi", "l1"])
def test_a_greedy_cover_finds_planted_clusters(distance):
    rng = np.random.default_rng(0)
    priors = [
        theory.gibbs_prior(100 * (np.arange(3) != x % 3) + rng.random(3), 0.1) for x in range(30)
    ]
    cover = theory.greedy_cover(priors, 0.1, distance)
    assert sorted(centre % 3 for centre in cover.centres) == [0, 1, 2]
    assert (cover.log_cover, cover.label) == (math.log(3), "estimate")
    radius = theory.cover_radius(3, 200, 200, 0.1, distance)
    assert theory.greedy_cover([[1 / 3] * 3, *priors], radius, distance).log_cover == 0


def test_a_measured_input_is_no_guarantee():
    assert theory.sensitive_prior_gap(1, 1000, 1e-3, 0.05).label == "guarantee"
    assert theory.sensitive_prior_gap(1, 1000, 1e-3, 0.05, inputs="estimate").label == "estimate"
    assert theory.private_prior_gap(1, 10, 1e-3, 0.05, -1000, 1).label == "order"


def test_threshold_errors_are_counted_exactly():
    rng = np.random.default_rng(0)
    x, positive, thresholds = rng.integers(0, 9, 200), rng.random(200) < 0.4, np.arange(-1, 10)
    expected = ((x > thresholds[:, None]) != positive).sum(1)
    assert np.array_equal(finite.threshold_errors(x, positive, thresholds), expected)


def test_the_toy_gives_the_reference_figures():
    found = {name: bound.total for name, bound in theory.toy_problem().bounds().items()}
    expected = {"theorem_5": 0.309, "theorem_4": 0.284, "private_prior": 0.06, "data_free": 0.06}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=0.005)


@pytest.mark.slow
def test_the_sensitivity_route_covers_the_true_risk():
    missed = 0
    for seed in range(1000):
        problem = theory.toy_problem(10_000, 2e-3, seed)
        bounds = problem.bounds()
        assert not bounds["theorem_5"].vacuous
        missed += any(bound.total < problem.posterior @ TOY_RISKS for bound in bounds.values())
    assert missed <= 50


def test_a_prior_that_is_chosen_by_the_data_breaks_the_classical_bound():
    """Among 2^20 guesses at 20 fair coins, one is always right, and its true risk is 1/2."""
    assert theory.pac_bayes_kl(0, kl=0, n=20).total < 0.5
    assert theory.pac_bayes_kl(0, kl=0, n=20, n_priors=2**20).total > 0.5


def linear_tail(features, labels):
    """The least-squares classifier of these points."""
    tail = nn.Sequential(nn.Linear(features.shape[1], 2, bias=False))
    tail[0].weight.data = (torch.linalg.pinv(features) @ nn.functional.one_hot(labels, 2).float()).T
    return tail


def mixture(count, shift):
    labels = torch.randint(2, (count,))
    return (2 * labels[:, None] - 1) * shift + torch.randn(count, len(shift)), labels


def true_risk(posterior, shift):
    mean, std = posterior.mean["0.weight"], posterior.std["0.weight"]
    weights = mean + std * torch.randn(500, *mean.shape)
    normal = weights[:, 1] - weights[:, 0]
    return torch.special.ndtr(-(normal @ shift) / normal.norm(dim=1)).mean().item()


@pytest.mark.slow
def test_the_split_route_covers_the_true_risk():
    torch.manual_seed(0)
    shift, slack = torch.tensor([1.2, 0.5, 0]), []
    for seed in range(1000):
        scorer = Scorer(linear_tail(*mixture(20, shift)), *mixture(300, shift))
        certified = certify_tail(scorer, [0.1], steps=2, draws=30, delta=0.05, seed=seed)
        slack.append(certified.certificate.total - true_risk(certified.posterior, shift))
    assert np.mean(np.array(slack) < 0) <= 0.05
    assert np.mean(slack) < 0.4


@pytest.mark.parametrize("leaking", [False, True])
@pytest.mark.slow
def test_random_labels_are_certified_below_chance_only_by_a_leaking_prior(leaking):
    torch.manual_seed(0)
    for seed in range(10):
        first, second = (mixture(60, torch.zeros(200)) for _ in range(2))
        scorer = Scorer(linear_tail(*(second if leaking else first)), *second)
        certified = certify_tail(scorer, [0.03, 1], steps=60, draws=200, delta=0.05, seed=seed)
        assert (certified.certificate.total < 0.5) == leaking


def test_training_against_the_bound_mends_a_poor_prior():
    torch.manual_seed(0)
    scorer = Scorer(
        linear_tail(*mixture(50, torch.tensor([0, 2.0]))), *mixture(3000, torch.ones(2))
    )
    plain, trained = (certify_tail(scorer, [0.3], steps, 500, 0.05) for steps in (0, 300))
    assert trained.certificate.total < plain.certificate.total - 0.03
    laws = (trained.posterior, prior_about(scorer.tail, 0.3))
    normals = [torch.distributions.Normal(x.mean["0.weight"], x.std["0.weight"]) for x in laws]
    expected = torch.distributions.kl_divergence(*normals).sum().item()
    assert trained.arguments["kl"] == pytest.approx(expected, rel=1e-4)
