"""Measures the quality of a pool against held-out real images."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gda_lightning.data.images import ImageSet
from gda_lightning.data.notes import Note, warning
from gda_lightning.engine.seeding import lasting_permutation
from gda_lightning.pools import distances
from gda_lightning.pools.copies import find_neighbours
from gda_lightning.pools.features import Features

MIN_VARIETY = 1 / 3  # A class with less variety counts as collapsed.
MAX_COPY_RATE = 0.1  # A higher rate gets a warning.
# The forest tries few columns at each split, so the two label features are repeated to be messages.
LABEL_FEATURE_REPEATS = 16


@dataclass(frozen=True)
class Quality:
    """A pool's quality metrics, as docs/generators.md defines them. Too few images give None."""

    features: str
    samples: int
    heldout: int
    kid: float | None
    precision: float | None
    recall: float | None
    tv_estimate: float | None
    tv_lower: float | None
    copy_rate: float
    coverage: dict[str, float | None]
    variety: dict[str, float | None]
    collapsed: list[str]
    missing: list[str]
    nearest_to_source: float | None = None

    def as_dict(self) -> dict[str, Any]:
        return {**asdict(self), "label": "estimate"}

    def warnings(self) -> list[Note]:
        messages = {}
        if self.copy_rate > MAX_COPY_RATE:
            advice = "Fit the generator for fewer steps, or on more images"
            if self.nearest_to_source is not None:
                advice = "Raise generator.strength"
            messages["copies"] = (
                f"{self.copy_rate:.0%} of the samples are copies of training images, which add "
                f"nothing new. {advice}."
            )
        if self.collapsed:
            messages["collapsed"] = (
                f"these classes have collapsed to near-identical samples: {self.collapsed}."
            )
        return [warning(kind, message) for kind, message in messages.items()]


def measured_rows(total: int, count: int) -> np.ndarray:
    """Return the rows that `assess` reads, when it measures `count` of `total` images."""
    return lasting_permutation(total, 0, "quality")[:count]


def random_subset(images: ImageSet, count: int) -> ImageSet:
    """Take up to `count` images in a fixed random order, so that any prefix is a fair sample."""
    return images.subset(measured_rows(len(images), count))


def _with_label_features(points: Tensor, labels: np.ndarray, centres: Tensor) -> Tensor:
    """Add how well each point fits its label, so that a wrong label is a visible difference."""
    to_centres = torch.cdist(points, centres)
    one_hot = F.one_hot(torch.tensor(labels), len(centres))
    to_own_class = (to_centres * one_hot).sum(1, keepdim=True)
    to_other_class = to_centres.masked_fill(one_hot.bool(), torch.inf).min(1, keepdim=True).values
    label_features = torch.cat([to_own_class, to_own_class - to_other_class], 1)
    return torch.cat([points, one_hot, label_features.repeat(1, LABEL_FEATURE_REPEATS)], 1)


def _missing_classes(synthetic: ImageSet, train: ImageSet, classes: int) -> np.ndarray:
    """Tell which classes have no sample, though a pool of this size should have several."""
    expected = np.bincount(train.labels, minlength=classes) / len(train) * len(synthetic)
    counts = np.bincount(synthetic.labels, minlength=classes)
    return (expected >= distances.MIN_POINTS) & (counts == 0)


def _one_of_each_source(synthetic: ImageSet) -> np.ndarray:
    """Select one variation of each real image. The others are alike by design, not by collapse."""
    if synthetic.sources is None:
        return np.ones(len(synthetic), bool)
    first_rows = np.unique(synthetic.sources, axis=0, return_index=True)[1]
    return np.isin(np.arange(len(synthetic)), first_rows)


def assess(
    synthetic: ImageSet,
    train: ImageSet,
    heldout: ImageSet,
    classes: Sequence[str],
    features: Features,
    max_samples: int = 2000,
    delta: float = 0.05,
) -> Quality:
    """Compare up to `max_samples` samples with `heldout` images, and find copies of `train`.

    A pool that leaves classes out is judged against the classes that it has.
    """
    missing = _missing_classes(synthetic, train, len(classes))
    heldout = heldout.subset(np.flatnonzero(~missing[heldout.labels]))
    synthetic = random_subset(synthetic, max_samples)
    heldout = random_subset(heldout, max_samples)

    # Features are standardised on the training images, which also give the class centres.
    reference = random_subset(train, max_samples)
    reference_features = features(reference)
    centre = reference_features.mean(0)
    scale = (reference_features - centre).square().mean().sqrt().clamp(min=1e-12)
    fake, real = (
        (features(part) - centre) / scale if len(part) else reference_features[:0]
        for part in (synthetic, heldout)
    )
    one_hot = F.one_hot(torch.tensor(reference.labels), len(classes)).float()
    class_sizes = one_hot.sum(0).clamp(min=1)[:, None]
    centres = one_hot.T @ (reference_features - centre) / scale / class_sizes

    tv = distances.two_sample(
        _with_label_features(real, heldout.labels, centres),
        _with_label_features(fake, synthetic.labels, centres),
        delta,
    )
    by_class = {
        name: (real[heldout.labels == label], fake[synthetic.labels == label])
        for label, name in enumerate(classes)
    }
    unrelated = _one_of_each_source(synthetic)
    variety = {
        name: distances.variety(by_class[name][0], fake[unrelated & (synthetic.labels == label)])
        for label, name in enumerate(classes)
    }
    neighbours = find_neighbours(synthetic, train, features.device)
    precision, recall = distances.precision_recall(real, fake)
    return Quality(
        features=features.name,
        samples=len(synthetic),
        heldout=len(heldout),
        kid=distances.kernel_distance(real, fake),
        precision=precision,
        recall=recall,
        tv_estimate=tv.estimate if tv else None,
        tv_lower=tv.lower if tv else None,
        copy_rate=float(neighbours.copied.mean()),
        coverage={name: distances.coverage(*points) for name, points in by_class.items()},
        variety=variety,
        collapsed=[
            name for name, value in variety.items() if value is not None and value < MIN_VARIETY
        ],
        missing=[classes[label] for label in np.flatnonzero(missing).tolist()],
        nearest_to_source=None if synthetic.sources is None else float(neighbours.is_source.mean()),
    )
