"""Temperature scaling (Guo et al., 2017), which calibrates without changing any prediction."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from gda_lightning.errors import RunError

TEMPERATURE_GRID = np.geomspace(1e-3, 1e3, 25)
# Without this floor, one image of a class that the classifier rules out would decide the fit.
MIN_PROBABILITY = 1e-9


def calibrated(logits: np.ndarray, temperature: float) -> np.ndarray:
    """Return the (N, classes) float64 probabilities of the logits at this temperature."""
    return softmax(logits.astype(np.float64) / temperature, axis=1)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the maximum-likelihood temperature for held-out (N, classes) logits, or 1 if N is 0.

    By Laplace's rule, N correct predictions out of N support a confidence of only (N + 1) / (N +
    2). So the labels are smoothed: that fraction goes to the true class, and the rest to the best
    other class.
    """
    if not len(labels):
        return 1.0
    highest = logits.max(1, keepdims=True)
    if not np.isfinite(highest).all():
        raise RunError("the classifier's outputs are not numbers. Try a lower learning rate.")
    shifted, rows = (logits - highest).astype(np.float32), np.arange(len(labels))
    is_true = np.arange(shifted.shape[1]) == labels[:, None]
    true_and_rival = np.stack([shifted[rows, labels], np.where(is_true, -np.inf, shifted).max(1)])
    targets = np.array([len(labels) + 1, 1]) / (len(labels) + 2)

    def loss(log_temperature: float) -> float:
        inverse = float(np.exp(-log_temperature))
        totals = np.exp(shifted * inverse).sum(1, dtype=np.float64)
        probabilities = np.exp(true_and_rival.astype(np.float64) * inverse) / totals
        # This keeps the temperature at 1 if the images do not determine it.
        tie_break = 1e-6 * log_temperature**2
        return tie_break - float(targets @ np.log(probabilities + MIN_PROBABILITY).mean(1))

    grid = np.log(TEMPERATURE_GRID)
    best = int(np.argmin([loss(x) for x in grid]))
    bracket = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    return float(np.exp(minimize_scalar(loss, bounds=bracket, options={"xatol": 1e-3}).x))
