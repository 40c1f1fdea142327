"""The theory of generative data augmentation, as plain functions. See docs/theory.md."""

from gda_lightning.theory.deep import (
    deep_bound,
    gan_total_variation,
    network_capacity,
    sgd_constants,
)
from gda_lightning.theory.measured import (
    decompose_gap,
    held_out_bound,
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
from gda_lightning.theory.results import Bound, Input, LogBound
from gda_lightning.theory.stability import (
    augmentation_sizes,
    compare_rates,
    dependence_graph_bound,
    gda_bound,
    gda_bound_with_constants,
    iid_bound,
)
from gda_lightning.theory.trials import fit_mixture, mixture_trials, trials_from_statistics

__all__ = [
    "Bound",
    "Input",
    "LogBound",
    "augmentation_sizes",
    "compare_rates",
    "decompose_gap",
    "deep_bound",
    "dependence_graph_bound",
    "fit_mixture",
    "gan_total_variation",
    "gda_bound",
    "gda_bound_with_constants",
    "held_out_bound",
    "iid_bound",
    "mixture_bound",
    "mixture_constants",
    "mixture_expectation",
    "mixture_fit_accuracy",
    "mixture_kl",
    "mixture_plotted_curve",
    "mixture_prediction",
    "mixture_trials",
    "network_capacity",
    "sgd_constants",
    "total_variation_from_errors",
    "total_variation_from_kl",
    "trials_from_statistics",
]
