"""Generalization bounds and certificates, as plain functions that import no torch.

See docs/theory.md and docs/certificates.md.
"""

from gda_lightning.theory.certificates import (
    Certificate,
    gaussian_kl,
    gibbs_prior,
    kl_inverse,
    pac_bayes_kl,
    private_prior_bound,
    split_certificate,
)
from gda_lightning.theory.complexity import (
    cover_radius,
    greedy_cover,
    rademacher_limit,
    sample_rademacher,
    transductive_from_ordinary,
    transductive_rademacher_limit,
)
from gda_lightning.theory.deep import (
    deep_bound,
    gan_total_variation,
    network_capacity,
    sgd_constants,
)
from gda_lightning.theory.evidence import Evidence
from gda_lightning.theory.finite import FiniteProblem, gibbs_problem, toy_problem, toy_risk
from gda_lightning.theory.held_out import balanced_error_limit, error_limit, held_out_bound
from gda_lightning.theory.measured import (
    decompose_gap,
    total_variation_from_errors,
    total_variation_from_kl,
)
from gda_lightning.theory.mixture import (
    mixture_bound,
    mixture_constants,
    mixture_expectation,
    mixture_fit_accuracy,
    mixture_kl,
    mixture_plotted_curve,
    mixture_prediction,
)
from gda_lightning.theory.priors import (
    family_complexity,
    floored_prior_gap,
    kl_ball,
    l1_ball_stability,
    l1_cover_gap,
    l1_prior_stability,
    neighbouring_priors_kl,
    private_family_complexity,
    private_prior_gap,
    renyi_cover_gap,
    renyi_prior_stability,
    sensitive_prior_gap,
    stable_family_gap,
)
from gda_lightning.theory.random_head import HeadProblem, unit_features
from gda_lightning.theory.results import Bound, Input, LogBound
from gda_lightning.theory.stability import (
    augmentation_sizes,
    compare_rates,
    dependence_graph_bound,
    efficient_size,
    gda_bound,
    gda_bound_with_constants,
    iid_bound,
)
from gda_lightning.theory.stable_head import stability_bound, stable_head
from gda_lightning.theory.trials import fit_mixture, mixture_trials, trials_from_statistics

__all__ = [
    "Bound",
    "Certificate",
    "Evidence",
    "FiniteProblem",
    "HeadProblem",
    "Input",
    "LogBound",
    "augmentation_sizes",
    "balanced_error_limit",
    "compare_rates",
    "cover_radius",
    "decompose_gap",
    "deep_bound",
    "dependence_graph_bound",
    "efficient_size",
    "error_limit",
    "family_complexity",
    "fit_mixture",
    "floored_prior_gap",
    "gan_total_variation",
    "gaussian_kl",
    "gda_bound",
    "gda_bound_with_constants",
    "gibbs_prior",
    "gibbs_problem",
    "greedy_cover",
    "held_out_bound",
    "iid_bound",
    "kl_ball",
    "kl_inverse",
    "l1_ball_stability",
    "l1_cover_gap",
    "l1_prior_stability",
    "mixture_bound",
    "mixture_constants",
    "mixture_expectation",
    "mixture_fit_accuracy",
    "mixture_kl",
    "mixture_plotted_curve",
    "mixture_prediction",
    "mixture_trials",
    "neighbouring_priors_kl",
    "network_capacity",
    "pac_bayes_kl",
    "private_family_complexity",
    "private_prior_bound",
    "private_prior_gap",
    "rademacher_limit",
    "renyi_cover_gap",
    "renyi_prior_stability",
    "sample_rademacher",
    "sensitive_prior_gap",
    "sgd_constants",
    "split_certificate",
    "stability_bound",
    "stable_family_gap",
    "stable_head",
    "total_variation_from_errors",
    "total_variation_from_kl",
    "toy_problem",
    "toy_risk",
    "transductive_from_ordinary",
    "transductive_rademacher_limit",
    "trials_from_statistics",
    "unit_features",
]
