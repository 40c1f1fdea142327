"""Metrics that compare real and synthetic (N, features). Each is None if N is too small."""

import numpy as np
import torch
from sklearn.ensemble import ExtraTreesClassifier
from torch import Tensor
from torchmetrics.image.kid import poly_mmd

from gda_lightning.theory import total_variation_from_errors
from gda_lightning.theory.measured import TwoSample

PRECISION_NEIGHBOURS = 3
COVERAGE_NEIGHBOURS = 5
KID_SUBSETS = 10
MAX_KID_SUBSET_SIZE = 1000
MIN_POINTS = 5


def _distances(first: Tensor, second: Tensor) -> Tensor:
    return torch.cdist(first.double(), second.double())


def _radii(points: Tensor, neighbours: int) -> Tensor:
    """Return each point's distance to its k-th nearest other point."""
    return _distances(points, points).kthvalue(neighbours + 1, dim=1).values


def kernel_distance(real: Tensor, synthetic: Tensor) -> float | None:
    """Return the KID: the unbiased squared MMD with a cubic kernel, averaged over subsets."""
    size = min(len(real), len(synthetic), MAX_KID_SUBSET_SIZE)
    if size < MIN_POINTS:
        return None
    rng = np.random.default_rng(0)

    def subset(points: Tensor) -> Tensor:
        return points[rng.permutation(len(points))[:size]].double()

    return float(np.mean([poly_mmd(subset(real), subset(synthetic)) for _ in range(KID_SUBSETS)]))


def precision_recall(real: Tensor, synthetic: Tensor) -> tuple[float | None, float | None]:
    """Return precision and recall as in Kynkäänniemi et al. 2019, with k = 3."""
    # The k-NN balls shrink as a set grows, so both sets are cut to one size.
    size = min(len(real), len(synthetic))
    if size < MIN_POINTS:
        return None, None
    real, synthetic = real[:size], synthetic[:size]
    between = _distances(real, synthetic)
    precise = (between <= _radii(real, PRECISION_NEIGHBOURS)[:, None]).any(0)
    recalled = (between <= _radii(synthetic, PRECISION_NEIGHBOURS)).any(1)
    return precise.double().mean().item(), recalled.double().mean().item()


def coverage(real: Tensor, synthetic: Tensor) -> float | None:
    """Return the fraction of real points with a sample in their 5-NN ball (Naeem et al. 2020)."""
    size = min(len(real), len(synthetic))
    if size <= COVERAGE_NEIGHBOURS:
        return None
    nearest = _distances(real[:size], synthetic[:size]).min(1).values
    return (nearest <= _radii(real[:size], COVERAGE_NEIGHBOURS)).double().mean().item()


def variety(real: Tensor, synthetic: Tensor) -> float | None:
    """Return the samples' median nearest-neighbour distance, over that of the real points."""
    size = min(len(real), len(synthetic))
    if size < MIN_POINTS:
        return None
    real_spacing = _radii(real[:size], 1).median().item()
    if not real_spacing:
        return None
    return _radii(synthetic[:size], 1).median().item() / real_spacing


def two_sample(real: Tensor, synthetic: Tensor, delta: float) -> TwoSample | None:
    """Run a classifier two-sample test: fit a forest on part of each set, and test on the rest."""
    train_size = min(len(real), len(synthetic)) // 2
    if train_size < MIN_POINTS:
        return None
    forest = ExtraTreesClassifier(200, min_samples_leaf=2, random_state=0)
    forest.fit(
        torch.cat([real[:train_size], synthetic[:train_size]]).numpy(),
        np.repeat([0, 1], train_size),
    )
    on_real = forest.predict(real[train_size:].numpy())
    on_synthetic = forest.predict(synthetic[train_size:].numpy())
    return total_variation_from_errors(
        int(on_real.sum()), len(on_real), int((1 - on_synthetic).sum()), len(on_synthetic), delta
    )
