"""Penalised multinomial logistic regression, for many weightings of one set of points at once."""

from dataclasses import dataclass

import torch
from torch import Tensor

ROWS_AT_ONCE = 4096
NEGLIGIBLE_VARIANCE = 1e-6  # as a share of the largest: below it, float32 holds only rounding
MOST_ITERATIONS, REMEMBERED_STEPS = 500, 10


@dataclass(frozen=True)
class Axes:
    """Points on their principal axes, where L-BFGS is easy to precondition.

    A rotation changes neither the loss nor the penalty. There are no more axes than points.
    """

    directions: Tensor  # (features, axes), orthonormal
    variances: Tensor  # (axes,)
    points: Tensor  # (N, axes)


def principal_axes(points: Tensor) -> Axes:
    """Of roughly centred (N, features) points, which are overwritten so that no copy is needed."""
    count, width = points.shape
    squares, vectors = torch.linalg.eigh(points @ points.T if count < width else points.T @ points)
    kept = squares > NEGLIGIBLE_VARIANCE * squares[-1]
    squares, directions = squares[kept], vectors[:, kept]
    if count < width:
        directions = points.T @ (directions / squares.sqrt())
    for rows in points.split(ROWS_AT_ONCE):
        rows[:, : len(squares)] = rows @ directions
    return Axes(directions, squares / count, points[:, : len(squares)])


@dataclass(frozen=True)
class Fits:
    weight: Tensor  # (fits, classes, axes)
    bias: Tensor  # (fits, classes)

    @staticmethod
    def zeros(fits: int, classes: int, axes: Axes) -> "Fits":
        return Fits(torch.zeros(fits, classes, len(axes.variances)), torch.zeros(fits, classes))

    def logits(self, points: Tensor) -> Tensor:
        """(fits, classes, N)."""
        return self.weight @ points.T + self.bias[..., None]


def solve(
    axes: Axes, labels: Tensor, shares: Tensor, penalty: float, start: Fits, tolerance: float
) -> Fits:
    """For each row of `shares` (fits, N), minimise sum(share * log loss) + penalty / 2 |weight|^2.

    The bias is free. `tolerance` bounds the gradient, in units in which the curvature is about 1.
    """
    # The log loss curves less as the penalty falls, since the fit grows more certain.
    curvature = min(1.0, 10 * penalty**0.5) / start.bias.shape[1]
    scale = torch.cat([curvature * axes.variances + penalty, torch.tensor([curvature])]).rsqrt()
    unknowns = torch.cat([start.weight, start.bias[..., None]], 2) / scale

    def current() -> Fits:
        scaled = unknowns * scale
        return Fits(scaled[..., :-1].contiguous(), scaled[..., -1])

    def loss_and_gradient() -> float:
        fits = current()
        loss = penalty / 2 * fits.weight.square().sum().double()
        by_weight, by_bias = penalty * fits.weight, torch.zeros_like(fits.bias)
        for first in range(0, len(labels), ROWS_AT_ONCE):
            rows = slice(first, first + ROWS_AT_ONCE)
            points, share = axes.points[rows], shares[:, None, rows]
            truth = labels[rows].expand_as(share)
            log_chances = fits.logits(points).log_softmax(1)
            loss -= (share * log_chances.gather(1, truth)).double().sum()
            # Denormal numbers would slow the products many times over.
            residuals = (share * log_chances.clamp(min=-30).exp()).scatter_add(1, truth, -share)
            by_weight += residuals @ points
            by_bias += residuals.sum(2)
        unknowns.grad = torch.cat([by_weight, by_bias[..., None]], 2) * scale
        return loss.item()

    torch.optim.LBFGS(
        [unknowns],
        max_iter=MOST_ITERATIONS,
        tolerance_grad=tolerance,
        history_size=REMEMBERED_STEPS,
        line_search_fn="strong_wolfe",
    ).step(loss_and_gradient)
    return current()
