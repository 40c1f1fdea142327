"""Temperature scaling (Guo et al., 2017): one divisor of the logits, so no answer changes."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from gda_lightning.errors import RunError

TRIED_TEMPERATURES = np.geomspace(1e-3, 1e3, 25)
# Or one image of a class that the classifier rules out would decide the temperature.
LEAST_PROBABILITY = 1e-9


def calibrated(logits: np.ndarray, temperature: float) -> np.ndarray:
    """(N, classes) float64 probabilities."""
    return softmax(logits.astype(np.float64) / temperature, axis=1)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The most likely temperature for (N, classes) logits of held-out images. 1 if N is 0.

    N right answers out of N only support a confidence of (N + 1) / (N + 2), by Laplace's rule.
    So that share of each label goes to its class, and the rest to the class's strongest rival.
    """
    if not len(labels):
        return 1.0
    if not np.isfinite(highest := logits.max(1, keepdims=True)).all():
        raise RunError("the classifier's answers are not numbers. Try a lower learning rate.")
    gaps, rows = (logits - highest).astype(np.float32), np.arange(len(labels))
    is_true = np.arange(gaps.shape[1]) == labels[:, None]
    true_and_rival = np.stack([gaps[rows, labels], np.where(is_true, -np.inf, gaps).max(1)])
    targets = np.array([len(labels) + 1, 1]) / (len(labels) + 2)

    def loss(log_temperature: float) -> float:
        sharpness = float(np.exp(-log_temperature))
        totals = np.exp(gaps * sharpness).sum(1, dtype=np.float64)
        chances = np.exp(true_and_rival.astype(np.float64) * sharpness) / totals
        tie_break = 1e-6 * log_temperature**2  # Towards 1, where the images say nothing.
        return tie_break - float(targets @ np.log(chances + LEAST_PROBABILITY).mean(1))

    grid = np.log(TRIED_TEMPERATURES)
    best = int(np.argmin([loss(x) for x in grid]))
    around = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    return float(np.exp(minimize_scalar(loss, bounds=around, options={"xatol": 1e-3}).x))
