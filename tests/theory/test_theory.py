"""Properties of the bounds at inputs that no vector covers."""

import math

import numpy as np
import pytest
from scipy import stats

from gda_lightning import theory


def random_inputs(count=50):
    rng = np.random.default_rng(0)
    for _ in range(count):
        m_S, m_G = (int(10 ** rng.uniform(0.5, 7)) for _ in range(2))
        beta, tv, tau, delta = rng.uniform(1e-4, 0.99, 4)
        yield m_S, m_G, {"beta": beta, "tv": tv, "tau": tau, "delta": delta, "M": 1 + 9 * beta}


def test_without_synthetic_data_theorem_3_1_is_theorem_2_1():
    for m_S, _, inputs in random_inputs():
        plain = theory.iid_bound(m_S, inputs["beta"], inputs["M"], inputs["delta"])
        assert theory.gda_bound(m_S, 0, **inputs).total == pytest.approx(plain.total)


def test_constants_only_raise_the_bound():
    for m_S, m_G, inputs in random_inputs():
        order = theory.gda_bound(m_S, m_G, **inputs)
        explicit = theory.gda_bound_with_constants(m_S, m_G, **inputs)
        assert explicit.divergence == order.divergence
        assert all(explicit.terms[name] >= order.terms[name] for name in order.terms)


def test_a_label_is_the_weakest_of_the_formula_and_its_inputs():
    inputs = {"beta": 0, "tv": 0, "tau": 0}
    assert theory.gda_bound(10, 10, **inputs).label == "order"
    assert theory.gda_bound_with_constants(10, 10, **inputs).label == "guarantee"
    assert theory.gda_bound_with_constants(10, 10, **inputs, inputs="estimate").label == "estimate"


def test_a_bound_is_vacuous_from_the_range_of_the_loss_on_and_is_not_clipped():
    worst = theory.gda_bound(50_000, 50_000, beta=0, tv=0, tau=1)
    assert worst.terms["generator"] == pytest.approx(32.4 / 2, abs=0.01)
    assert (worst.vacuous, worst.dominant) == (True, "generator")
    assert "vacuous" in str(worst)
    assert not theory.gda_bound(50_000, 50_000, beta=0, tv=0, tau=0).vacuous


def test_theorem_3_3_survives_norms_whose_product_overflows():
    bound = theory.deep_bound([1e10] * 100, 3072, 5, 50_000, 10**6, 10**8, 0.1)
    assert 2 * 99 * math.log(1e10) < bound.log_total < math.inf
    assert bound.vacuous


@pytest.mark.parametrize(("errors", "n"), [(0, 1), (0, 300), (7, 20), (299, 300)])
def test_the_held_out_limit_is_where_the_binomial_tail_is_delta(errors, n):
    limit = theory.held_out_bound(errors, n, delta=0.03).total
    assert stats.binom.cdf(errors, n, limit) == pytest.approx(0.03)


@pytest.mark.parametrize("shift", [0.01, 0.5, 3, 10])
def test_the_limit_from_kl_covers_the_true_total_variation(shift):
    exact = 2 * stats.norm.cdf(shift / 2) - 1
    assert exact <= theory.total_variation_from_kl(shift**2 / 2).total <= 1


@pytest.mark.parametrize(
    "wrong",
    [
        {"m_S": 0},
        {"m_G": -1},
        {"m_G": 2.5},
        {"beta": -1},
        {"beta": math.nan},
        {"tv": 1.5},
        {"tau": -0.1},
        {"M": 0},
        {"delta": 1},
    ],
    ids=str,
)
def test_an_argument_outside_the_domain_is_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        theory.gda_bound(**{"m_S": 10, "m_G": 10, "beta": 0.1, "tv": 0.1, "tau": 0.1, **wrong})


def test_the_theory_imports_no_deep_learning_library(python):
    listed = python("-c", "import sys, gda_lightning.theory; print(*sys.modules)").stdout.split()
    assert "scipy" in listed
    assert not {"torch", "pytorch_lightning"} & set(listed)
