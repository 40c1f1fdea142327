"""Decides from the training images whether mirroring them would spoil their classes.

A quick linear classifier learns the images as they are, and is then shown their mirror images.
Either of two findings speaks against mirroring:

- Two classes trade places, as left and right hands do, or the letters b and d.
- Most of the accuracy is lost, as with digits and letters.

A few classes whose objects merely face one way, such as the shoes among clothes, give neither.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy.special import bdtrc

from gda_lightning.data.images import ImageSet
from gda_lightning.engine.seeding import lasting_permutation

MAX_IMAGES = 2000
MAX_IMAGES_PER_CLASS = 400
MIN_IMAGES_PER_CLASS = 10  # With very many classes, the sample exceeds MAX_IMAGES.
RESOLUTION = 32
THUMBNAIL_GRID = 8
EDGE_GRIDS = (1, 2, 4)  # The coarse grids find a shape wherever in the image it lies.
EDGE_DIRECTIONS = 12
RIDGE_PENALTY = 1.0  # Each block of features has a mean squared norm of 1.
SIGNIFICANCE = 1e-3
# Digits and letters keep about a third of their accuracy, and Fashion-MNIST over two thirds.
MIN_ACCURACY_KEPT = 0.5


@dataclass(frozen=True)
class MirrorConflict:
    """The evidence that mirroring changes the classes.

    Attributes:
        swapped: The pairs of labels that mirroring turns into each other. There may be none.
        accuracy: The linear classifier's leave-one-out accuracy on the images as they are.
        mirrored_accuracy: Its accuracy on their mirror images.
    """

    swapped: tuple[tuple[int, int], ...]
    accuracy: float
    mirrored_accuracy: float

    def describe(self, classes: Sequence[str]) -> str:
        """Give the reason as a clause for a message."""
        if self.swapped:
            first, second = (classes[label] for label in self.swapped[0])
            return f"mirrored, the classes '{first}' and '{second}' are taken for each other"
        return (
            f"mirroring takes a linear classifier's accuracy from {self.accuracy:.0%} to "
            f"{self.mirrored_accuracy:.0%}"
        )


def find_mirror_conflict(images: ImageSet) -> MirrorConflict | None:
    """Return the evidence against mirroring these images left and right, or None if there is none.

    The result depends only on the pixels, labels and groups. Give it training images alone.
    """
    rows = sample_rows(images)
    classes, labels = np.unique(images.labels[rows], return_inverse=True)
    if len(classes) < 2:
        return None
    as_given, mirrored = _leave_one_out_predictions(*plain_features(images, rows), labels)
    swapped = tuple(
        (int(classes[first]), int(classes[second]))
        for first, second in _swapped_pairs(labels, as_given, mirrored)
    )
    right, right_mirrored = as_given == labels, mirrored == labels
    most_is_lost = right_mirrored.sum() < MIN_ACCURACY_KEPT * right.sum()
    loss_is_clear = _clearly_more(right & ~right_mirrored, right_mirrored & ~right)
    if swapped or (most_is_lost and loss_is_clear):
        return MirrorConflict(swapped, float(right.mean()), float(right_mirrored.mean()))
    return None


_CONFLICTS: dict[str, MirrorConflict | None] = {}  # By digest, since a study asks for every trial.


def conflict_under(flip: bool | str, images: ImageSet) -> MirrorConflict | None:
    """Return what stops `data.flip=auto` from mirroring these images. Other values ask nothing."""
    if flip != "auto":
        return None
    if (name := images.digest()) not in _CONFLICTS:
        _CONFLICTS[name] = find_mirror_conflict(images)
    return _CONFLICTS[name]


def may_mirror(flip: bool | str, images: ImageSet) -> bool:
    """Decide `data.flip` for these training images."""
    return bool(flip) and not conflict_under(flip, images)


def sample_rows(images: ImageSet) -> np.ndarray:
    """Choose a fixed sample of each class, with one image of that class from each group."""
    rows = lasting_permutation(len(images), 0, "mirroring")
    if images.groups is not None:
        # Related images would count as separate evidence.
        groups = np.unique(images.groups.astype(str), return_inverse=True)[1]
        keys = np.column_stack([groups, images.labels])[rows]
        rows = rows[np.sort(np.unique(keys, axis=0, return_index=True)[1])]
    labels = images.labels[rows]
    classes = np.unique(labels)
    per_class = MAX_IMAGES // max(1, len(classes))
    per_class = min(MAX_IMAGES_PER_CLASS, max(MIN_IMAGES_PER_CLASS, per_class))
    return np.array([row for label in classes for row in rows[labels == label][:per_class]], int)


def _small_grey(pixels: np.ndarray) -> np.ndarray:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("L")
    return np.asarray(image.resize((RESOLUTION, RESOLUTION), Image.Resampling.BILINEAR), np.float32)


def _cell_means(maps: np.ndarray, grid: int) -> np.ndarray:
    """Average square (N, H, W, C) maps over the cells of a grid, into (N, grid, grid, C)."""
    count, resolution, _, channels = maps.shape
    cell = resolution // grid
    return maps.reshape(count, grid, cell, grid, cell, channels).mean((2, 4))


def _edge_histograms(pixels: np.ndarray) -> np.ndarray:
    """Return the edge strengths on the finest grid, as (N, grid, grid, directions)."""
    down, across = np.gradient(pixels, axis=(1, 2))
    strength = np.hypot(down, across)
    strength /= strength.mean((1, 2), keepdims=True) + 1e-6
    # Directions are measured from the vertical, so that mirroring negates them.
    position = np.arctan2(across, down) * (EDGE_DIRECTIONS / (2 * np.pi))
    histograms = []
    for direction in np.arange(EDGE_DIRECTIONS, dtype=np.float32) - (EDGE_DIRECTIONS - 1) / 2:
        # Each edge is shared between the two nearest directions.
        offset = np.abs(position - direction)
        edges = strength * (1 - np.minimum(offset, EDGE_DIRECTIONS - offset)).clip(0)
        histograms.append(_cell_means(edges[..., None], max(EDGE_GRIDS)))
    return np.concatenate(histograms, 3)


def plain_features(images: ImageSet, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, D) features of the images, and those of their mirror images.

    They are thumbnails, histograms of edge directions on each grid, and a constant.
    """
    pixels = np.stack([_small_grey(images.pixels(row[None])[0]) for row in rows])
    thumbnails = _cell_means(pixels[..., None], THUMBNAIL_GRID)
    thumbnails -= thumbnails.mean((1, 2), keepdims=True)
    edges = _edge_histograms(pixels)
    constant = np.ones((len(pixels), 1))
    as_given, mirrored = [constant], [constant]
    for block in (thumbnails, *(np.sqrt(_cell_means(edges, grid)) for grid in EDGE_GRIDS)):
        mean, norm = block.mean(0), np.sqrt(block.var(0).sum()) + 1e-3
        # Mirroring an image reverses its columns and its edge directions.
        for found, values in ((as_given, block), (mirrored, block[:, :, ::-1, ::-1])):
            found.append((values - mean).reshape(len(pixels), -1) / norm)
    return np.hstack(as_given), np.hstack(mirrored)


def _leave_one_out_predictions(
    features: np.ndarray, mirrored: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Classify each image and its mirror image by a ridge regression on all the other images.

    The Sherman-Morrison formula gives all those regressions from one. Classes weigh alike.
    """
    counts = np.bincount(labels)
    weights = (counts.mean() / counts)[labels, None]
    targets = labels[:, None] == np.arange(len(counts))
    gram = features.T @ (weights * features) + RIDGE_PENALTY * np.eye(features.shape[1])
    influence = np.linalg.solve(gram, (weights * features).T).T
    coefficients = influence.T @ targets
    leverage = (features * influence).sum(1, keepdims=True)
    residuals = (targets - features @ coefficients) / (1 - leverage)

    def predict(inputs: np.ndarray) -> np.ndarray:
        own_part = (inputs * influence).sum(1, keepdims=True) * residuals
        return (inputs @ coefficients - own_part).argmax(1)

    return predict(features), predict(mirrored)


def _swapped_pairs(
    labels: np.ndarray, as_given: np.ndarray, mirrored: np.ndarray
) -> list[tuple[int, int]]:
    """Return the pairs of classes that the predictions tell apart, and exchange when mirrored."""
    usual = [int(np.bincount(mirrored[labels == x]).argmax()) for x in range(labels.max() + 1)]
    pairs = []
    for first, second in enumerate(usual):
        if first >= second or usual[second] != first:
            continue
        in_pair = np.isin(labels, (first, second))
        own, other = labels[in_pair], first + second - labels[in_pair]
        told_apart = _clearly_more(as_given[in_pair] == own, as_given[in_pair] == other)
        exchanged = _clearly_more(mirrored[in_pair] == other, mirrored[in_pair] == own)
        if told_apart and exchanged:
            pairs.append((first, second))
    return pairs


def _clearly_more(wins: np.ndarray, losses: np.ndarray) -> bool:
    """Tell whether the wins outnumber the losses by more than chance, in a one-sided sign test."""
    return bool(bdtrc(wins.sum() - 1, wins.sum() + losses.sum(), 0.5) < SIGNIFICANCE)
