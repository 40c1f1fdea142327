"""Turns logits into calibrated probabilities, and keeps the decision rule apart from them.

A network that trained with class weights, or on a pool with other class frequencies, gives the
probabilities of a world with those frequencies. Dividing by `decision_weights` undoes that
(Saerens et al., 2002), and a temperature corrects its overconfidence (Guo et al., 2017). The
predicted class stays the network's own, since the weights were meant to change that decision.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from gda_lightning.errors import RunError
from gda_lightning.metrics.operating import alarm_scores

TRIED_TEMPERATURES = np.geomspace(1e-3, 1e3, 25)
# Without this floor, one image of a class that the network rules out would set the temperature.
MIN_PROBABILITY = 1e-9
SAME_FREQUENCY = 0.01  # Class frequencies that differ by less than this fraction count as equal.
# A network that fits every training image feels its class weights only in part. So the weights
# get an exponent, which is fitted under a normal prior around 1.
EXPONENT_RANGE = (0.0, 1.5)
EXPONENT_PRIOR_SD = 0.5


@dataclass(frozen=True)
class Calibration:
    """The probabilities are softmax(logits / temperature - log(decision_weights)).

    The predicted class has the largest probability times its weight. None weighs all alike.

    Attributes:
        operating: A negative class and a threshold. That class is then predicted exactly where the
            others together are less probable than the threshold.
    """

    temperature: float = 1.0
    decision_weights: tuple[float, ...] | None = None
    operating: tuple[int, float] | None = None

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Return (N, classes) float64 probabilities."""
        offsets = np.log(self.decision_weights or 1.0)
        return softmax(logits.astype(np.float64) / self.temperature - offsets, axis=1)

    def predict(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the (N,) predicted classes."""
        weighted = probabilities * np.asarray(self.decision_weights or 1.0)
        if self.operating:
            negative, threshold = self.operating
            passes = alarm_scores(probabilities, negative) < threshold
            weighted[:, negative] = np.where(passes, np.inf, -np.inf)
        return weighted.argmax(1)


def frequency_ratios(trained_on: np.ndarray, real: np.ndarray) -> np.ndarray | None:
    """Return each class's weight in training over its real frequency, or None if they agree."""
    known = (trained_on > 0) & (real > 0)
    ratios = np.ones(len(real))
    ratios[known] = trained_on[known] / trained_on[known].sum() * real[known].sum() / real[known]
    return None if np.allclose(ratios, 1, rtol=0, atol=SAME_FREQUENCY) else ratios


def weight_correction(calibration: Calibration, ratios: np.ndarray | None) -> float | None:
    """Return the exponent that turns the frequency ratios into the decision weights."""
    if ratios is None or calibration.decision_weights is None:
        return None
    return float(
        np.linalg.norm(np.log(calibration.decision_weights)) / np.linalg.norm(np.log(ratios))
    )


def fit_calibration(
    logits: np.ndarray,
    labels: np.ndarray,
    ratios: np.ndarray | None,
    temperature: float | None,
    unfitted_exponent: float = 1.0,
) -> Calibration:
    """Calibrate on held-out images, if there are any and no `temperature` is given."""
    if ratios is None:
        return Calibration(temperature or fit_temperature(logits, labels))
    if temperature or not len(labels):
        return Calibration(temperature or 1.0, tuple((ratios**unfitted_exponent).tolist()))

    def loss(exponent: float) -> float:
        _, mean_loss = _fit_temperature(logits, labels, -exponent * np.log(ratios))
        return mean_loss + ((exponent - 1) / EXPONENT_PRIOR_SD) ** 2 / (2 * len(labels))

    weights = ratios ** minimize_scalar(loss, bounds=EXPONENT_RANGE, options={"xatol": 0.02}).x
    temperature, _ = _fit_temperature(logits, labels, -np.log(weights))
    return Calibration(temperature, tuple(weights.tolist()))


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the most likely temperature for held-out (N, classes) logits, or 1 if N is 0."""
    return _fit_temperature(logits, labels, np.zeros(logits.shape[1]))[0] if len(labels) else 1.0


def _fit_temperature(
    logits: np.ndarray, labels: np.ndarray, offsets: np.ndarray
) -> tuple[float, float]:
    """Return the best temperature and its log loss, with `offsets` added to the scaled logits.

    By Laplace's rule, N correct predictions out of N only support a confidence of
    (N + 1) / (N + 2). So that fraction of each label goes to its class, and the rest to the
    class's strongest rival.
    """
    if not np.isfinite(highest := logits.max(1, keepdims=True)).all():
        raise RunError("the classifier's outputs are not numbers. Try a lower learning rate.")
    gaps, rows = (logits - highest).astype(np.float32), np.arange(len(labels))
    is_true = np.arange(gaps.shape[1]) == labels[:, None]
    true_and_rival = np.stack([labels, np.where(is_true, -np.inf, gaps).argmax(1)])
    targets = np.array([len(labels) + 1, 1]) / (len(labels) + 2)

    def loss(log_temperature: float) -> float:
        scaled = np.exp(gaps * float(np.exp(-log_temperature)) + offsets.astype(np.float32))
        chances = scaled[rows, true_and_rival] / scaled.sum(1, dtype=np.float64)
        tie_break = 1e-6 * log_temperature**2  # This leads to 1 where the images say nothing.
        return tie_break - float(targets @ np.log(chances + MIN_PROBABILITY).mean(1))

    grid = np.log(TRIED_TEMPERATURES)
    best = int(np.argmin([loss(x) for x in grid]))
    around = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    found = minimize_scalar(loss, bounds=around, options={"xatol": 1e-3})
    return float(np.exp(found.x)), float(found.fun)
