"""Penalised multinomial logistic regression, for many weightings of one set of points at once.

A search for the penalty takes a third to a tenth of the time that scikit-learn's solvers need.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

ROWS_PER_CHUNK = 4096
# Below this fraction of the largest variance, float32 holds only rounding errors.
NEGLIGIBLE_VARIANCE = 1e-6
MAX_ITERATIONS = 500
LBFGS_HISTORY = 10


@dataclass(frozen=True)
class Axes:
    """Points on their principal axes, where L-BFGS is easy to precondition.

    A rotation changes neither the loss nor the penalty. There are no more axes than points.
    """

    directions: Tensor  # (features, axes), orthonormal
    variances: Tensor  # (axes,)
    points: Tensor  # (N, axes)


def principal_axes(points: Tensor) -> Axes:
    """Rotate roughly centred (N, features) points. They may be overwritten, to save a copy."""
    count, width = points.shape
    products = points @ points.T if count < width else points.T @ points
    # In float32 the solver can fail to converge if many images are nearly alike.
    eigenvalues, vectors = (x.float() for x in torch.linalg.eigh(products.double()))
    kept = eigenvalues > NEGLIGIBLE_VARIANCE * eigenvalues[-1]
    eigenvalues, directions = eigenvalues[kept], vectors[:, kept]
    if count < width:
        lengths = eigenvalues.sqrt()
        return Axes(points.T @ (directions / lengths), eigenvalues / count, directions * lengths)
    for rows in points.split(ROWS_PER_CHUNK):
        rows[:, : len(eigenvalues)] = rows @ directions
    return Axes(directions, eigenvalues / count, points[:, : len(eigenvalues)])


@dataclass(frozen=True)
class Fits:
    """The parameters of several logistic regressions on the same axes."""

    weight: Tensor  # (fits, classes, axes)
    bias: Tensor  # (fits, classes)

    @staticmethod
    def zeros(fits: int, classes: int, axes: Axes) -> "Fits":
        return Fits(torch.zeros(fits, classes, len(axes.variances)), torch.zeros(fits, classes))

    def logits(self, points: Tensor) -> Tensor:
        """Return every fit's logits for (N, axes) points, as (fits, classes, N)."""
        return self.weight @ points.T + self.bias[..., None]


def solve(
    axes: Axes,
    labels: Tensor,
    sample_weights: Tensor,
    penalty: float,
    start: Fits,
    tolerance: float,
) -> Fits:
    """Minimise sum(sample weight * log loss) + penalty / 2 |weight|², for several weightings.

    Args:
        sample_weights: (fits, N), with a row for each fit. A zero leaves a point out.
        penalty: The L2 penalty. The bias has none.
        start: The fits to start from.
        tolerance: The largest gradient at the end, in units in which the curvature is about 1.
    """
    # The log loss curves less as the penalty falls, since the fit grows more certain.
    curvature = min(1.0, 10 * penalty**0.5) / start.bias.shape[1]
    scale = torch.cat([curvature * axes.variances + penalty, torch.tensor([curvature])]).rsqrt()
    parameters = torch.cat([start.weight, start.bias[..., None]], 2) / scale

    def current() -> Fits:
        scaled = parameters * scale
        return Fits(scaled[..., :-1].contiguous(), scaled[..., -1])

    def loss_and_gradient() -> float:
        fits = current()
        loss = penalty / 2 * fits.weight.square().sum().double()
        weight_gradient, bias_gradient = penalty * fits.weight, torch.zeros_like(fits.bias)
        for first in range(0, len(labels), ROWS_PER_CHUNK):
            rows = slice(first, first + ROWS_PER_CHUNK)
            points, weights = axes.points[rows], sample_weights[:, None, rows]
            targets = labels[rows].expand_as(weights)
            log_probabilities = fits.logits(points).log_softmax(1)
            loss -= (weights * log_probabilities.gather(1, targets)).double().sum()
            # Denormal numbers would slow the products many times over.
            residuals = (weights * log_probabilities.clamp(min=-30).exp()).scatter_add(
                1, targets, -weights
            )
            weight_gradient += residuals @ points
            bias_gradient += residuals.sum(2)
        parameters.grad = torch.cat([weight_gradient, bias_gradient[..., None]], 2) * scale
        return loss.item()

    torch.optim.LBFGS(
        [parameters],
        max_iter=MAX_ITERATIONS,
        tolerance_grad=tolerance,
        history_size=LBFGS_HISTORY,
        line_search_fn="strong_wolfe",
    ).step(loss_and_gradient)
    return current()
