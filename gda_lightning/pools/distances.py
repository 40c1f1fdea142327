"""Comparisons of two clouds of (N, features) points. Each is None if there are too few."""

import numpy as np
import torch
from sklearn.ensemble import ExtraTreesClassifier
from torch import Tensor
from torchmetrics.image.kid import poly_mmd

from gda_lightning.theory import total_variation_from_errors
from gda_lightning.theory.measured import TwoSample

NEIGHBOURS = 3
COVERAGE_NEIGHBOURS = 5
KID_SUBSETS, LARGEST_KID_SUBSET = 10, 1000
FEWEST = 5


def _distances(first: Tensor, second: Tensor) -> Tensor:
    return torch.cdist(first.double(), second.double())


def _radii(points: Tensor, neighbours: int) -> Tensor:
    return _distances(points, points).kthvalue(neighbours + 1, dim=1).values


def kernel_distance(real: Tensor, synthetic: Tensor) -> float | None:
    """KID: the unbiased squared MMD with a cubic kernel, averaged over equal subsets."""
    size = min(len(real), len(synthetic), LARGEST_KID_SUBSET)
    if size < FEWEST:
        return None
    rng = np.random.default_rng(0)

    def subset(points: Tensor) -> Tensor:
        return points[rng.permutation(len(points))[:size]].double()

    return float(np.mean([poly_mmd(subset(real), subset(synthetic)) for _ in range(KID_SUBSETS)]))


def precision_recall(real: Tensor, synthetic: Tensor) -> tuple[float | None, float | None]:
    """The shares of each cloud inside the other's 3-neighbour balls (Kynkäänniemi et al. 2019)."""
    size = min(len(real), len(synthetic))  # The balls shrink as a cloud grows.
    if size < FEWEST:
        return None, None
    real, synthetic = real[:size], synthetic[:size]
    between = _distances(real, synthetic)
    precise = (between <= _radii(real, NEIGHBOURS)[:, None]).any(0)
    recalled = (between <= _radii(synthetic, NEIGHBOURS)).any(1)
    return precise.double().mean().item(), recalled.double().mean().item()


def coverage(real: Tensor, synthetic: Tensor) -> float | None:
    """The share of real points with a sample in their 5-neighbour ball (Naeem et al. 2020)."""
    size = min(len(real), len(synthetic))
    if size <= COVERAGE_NEIGHBOURS:
        return None
    nearest = _distances(real[:size], synthetic[:size]).min(1).values
    return (nearest <= _radii(real[:size], COVERAGE_NEIGHBOURS)).double().mean().item()


def variety(real: Tensor, synthetic: Tensor) -> float | None:
    """How far a sample typically is from the nearest other one, relative to real points."""
    size = min(len(real), len(synthetic))
    if size < FEWEST or not (usual := _radii(real[:size], 1).median().item()):
        return None
    return _radii(synthetic[:size], 1).median().item() / usual


def two_sample(real: Tensor, synthetic: Tensor, delta: float) -> TwoSample | None:
    """Fit a real-or-synthetic forest on part of each cloud, and count its errors on the rest."""
    fitted = min(len(real), len(synthetic)) // 2
    if fitted < FEWEST:
        return None
    forest = ExtraTreesClassifier(200, min_samples_leaf=2, random_state=0)
    forest.fit(torch.cat([real[:fitted], synthetic[:fitted]]).numpy(), np.repeat([0, 1], fitted))
    on_real, on_synthetic = (forest.predict(cloud[fitted:].numpy()) for cloud in (real, synthetic))
    return total_variation_from_errors(
        int(on_real.sum()), len(on_real), int((1 - on_synthetic).sum()), len(on_synthetic), delta
    )
