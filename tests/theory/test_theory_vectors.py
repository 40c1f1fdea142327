"""Every shared vector of the theory, through the library."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from gda_lightning import theory

VECTORS = json.loads((Path(__file__).parents[1] / "vectors" / "theory.json").read_text())


def total(bound):
    return bound.total


def parts(bound):
    return {**bound.terms, "mixed": bound.mixed, "total": bound.total}


def spelt_out(function):
    """The vectors abbreviate "synthetic" in their argument names."""
    return lambda **inputs: function(
        **{name.replace("_synth", "_synthetic"): value for name, value in inputs.items()}
    )


CALLS = {
    "gda_thm21": (theory.iid_bound, total),
    "gda_thm31_order": (theory.gda_bound, parts),
    "gda_thm31_explicit": (theory.gda_bound_with_constants, parts),
    "gda_cor31": (theory.compare_rates, asdict),
    "gda_best_size": (
        theory.augmentation_sizes,
        lambda sizes: {"m_G_star": sizes.best, "m_G_order": sizes.efficient},
    ),
    "gda_thm33_log": (theory.deep_bound, lambda bound: bound.log_total),
    "gda_thmc1": (
        theory.dependence_graph_bound,
        lambda bound: {"forest": bound.forest_complexity, "degree": bound.degree, **parts(bound)},
    ),
    "bgmm_lemmas": (theory.mixture_constants, asdict),
    "bgmm_eq19": (theory.mixture_bound, parts),
    "bgmm_prediction": (theory.mixture_prediction, parts),
    "bgmm_notebook": (theory.mixture_plotted_curve, total),
    "bgmm_lemma_b8": (theory.mixture_fit_accuracy, asdict),
    "bgmm_kl": (theory.mixture_kl, float),
    "bgmm_expected": (theory.mixture_expectation, asdict),
    "bgmm_from_stats": (
        theory.trials_from_statistics,
        lambda trials: {**asdict(trials), "risk01": trials.zero_one_risk},
    ),
    "tv_from_kl": (theory.total_variation_from_kl, total),
    "tv_two_sample": (spelt_out(theory.total_variation_from_errors), asdict),
    "deep_constants": (theory.sgd_constants, asdict),
    "gan_tv": (theory.gan_total_variation, total),
    "clopper_pearson": (theory.held_out_bound, total),
    "gap_decomposition": (spelt_out(theory.decompose_gap), asdict),
    "pb_thm1_dinf": (theory.renyi_cover_gap, total),
    "pb_thm1_l1": (theory.l1_cover_gap, total),
    "pb_thm3": (theory.stable_family_gap, total),
    "pb_thm4": (theory.floored_prior_gap, total),
    "pb_thm5": (theory.sensitive_prior_gap, total),
    "pb_thm6": (theory.private_prior_gap, total),
    "pb_lemma3": (theory.kl_ball, asdict),
    "pb_lemma5": (theory.l1_prior_stability, float),
    "pb_lemma6": (theory.renyi_prior_stability, float),
    "pb_lemma7": (theory.l1_ball_stability, float),
    "pb_lemma8": (theory.transductive_from_ordinary, float),
    "pb_lemma10": (theory.family_complexity, float),
    "pb_lemma11": (theory.private_family_complexity, total),
    "pb_lemma14": (theory.neighbouring_priors_kl, float),
    "rademacher_massart": (theory.rademacher_limit, float),
    "trans_rademacher_massart": (theory.transductive_rademacher_limit, float),
    "rademacher_exact": (theory.sample_rademacher, lambda found: found.value),
    "trans_rademacher_exact": (theory.sample_rademacher, lambda found: found.value),
    "cover_radius": (theory.cover_radius, float),
    "kl_inverse": (theory.kl_inverse, float),
    "gaussian_kl": (theory.gaussian_kl, float),
    "pac_bayes_kl": (theory.pac_bayes_kl, total),
    "split_certificate": (
        theory.split_certificate,
        lambda found: {
            "emp_upper": found.terms["observed"] + found.terms["monte_carlo"],
            "risk": found.total,
            "confidence": found.confidence,
        },
    ),
    "dp_prior_kl": (theory.private_prior_bound, total),
    "gibbs_prior": (theory.gibbs_prior, list),
    "toy_risk": (theory.toy_risk, float),
}
CASES = [
    pytest.param(name, case, id=f"{name}-{index}")
    for name in CALLS
    for index, case in enumerate(VECTORS["functions"][name])
]


def assert_close(found, expected):
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_close(found[name], value)
    elif expected is None or isinstance(expected, bool):
        assert found is expected
    else:
        np.testing.assert_allclose(found, expected, rtol=VECTORS["rtol"], atol=VECTORS["atol"])


@pytest.mark.parametrize(("name", "case"), CASES)
def test_vector(name, case):
    function, view = CALLS[name]
    if "raises" in case:
        with pytest.raises(ValueError, match=r"got|must"):
            function(**case["inputs"])
    else:
        assert_close(view(function(**case["inputs"])), case["expected"])


def test_no_vector_is_left_out():
    assert VECTORS["functions"].keys() == CALLS.keys()
