"""All the quality figures of one pool."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gda_lightning.data.images import ImageSet
from gda_lightning.engine.seeding import lasting_permutation
from gda_lightning.pools import distances
from gda_lightning.pools.copies import find_neighbours
from gda_lightning.pools.features import Features

COLLAPSED_BELOW = 1 / 3  # in variety
WARN_ABOVE_COPY_RATE = 0.1


@dataclass(frozen=True)
class Quality:
    """Estimates, each None where there are too few images. docs/generators.md defines them."""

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

    def warnings(self) -> list[str]:
        found = []
        if self.copy_rate > WARN_ABOVE_COPY_RATE:
            advice = "Fit the generator for fewer steps, or on more images"
            if self.nearest_to_source is not None:
                advice = "Raise generator.strength"
            found.append(
                f"{self.copy_rate:.0%} of the samples are copies of training images, which add "
                f"nothing new. {advice}."
            )
        if self.collapsed:
            found.append(
                f"these classes have collapsed to near-identical samples: {self.collapsed}."
            )
        return found


def measured_rows(total: int, count: int) -> np.ndarray:
    return lasting_permutation(total, 0, "quality")[:count]


def random_subset(images: ImageSet, count: int) -> ImageSet:
    """Up to `count` images in a fixed random order, so that any prefix is a fair sample."""
    return images.subset(measured_rows(len(images), count))


def _with_labels(points: Tensor, labels: np.ndarray, centres: Tensor) -> Tensor:
    """Add how well each point fits its label, so that a wrong label is a visible difference."""
    to_centres, own = torch.cdist(points, centres), F.one_hot(torch.tensor(labels), len(centres))
    to_own = (to_centres * own).sum(1, keepdim=True)
    margin = to_own - to_centres.masked_fill(own.bool(), torch.inf).min(1, keepdim=True).values
    # The forest tries few columns at each split, so these two are repeated to be found.
    return torch.cat([points, own, torch.cat([to_own, margin], 1).repeat(1, 16)], 1)


def _left_out(synthetic: ImageSet, train: ImageSet, classes: int) -> np.ndarray:
    """For each class, whether it has no sample, though a pool of this size would have some."""
    expected = np.bincount(train.labels, minlength=classes) / len(train) * len(synthetic)
    return (expected >= distances.FEWEST) & (np.bincount(synthetic.labels, minlength=classes) == 0)


def _one_of_each_source(synthetic: ImageSet) -> np.ndarray:
    """Variations of one image are alike by design, which is no collapse."""
    if synthetic.sources is None:
        return np.ones(len(synthetic), bool)
    return np.isin(np.arange(len(synthetic)), np.unique(synthetic.sources, return_index=True)[1])


def assess(
    synthetic: ImageSet,
    train: ImageSet,
    heldout: ImageSet,
    classes: Sequence[str],
    features: Features,
    most: int = 2000,
    delta: float = 0.05,
) -> Quality:
    """Measure up to `most` samples against `heldout` real images, and for copies of `train`.

    A pool that leaves classes out is judged against the classes that it has.
    """
    missing = _left_out(synthetic, train, len(classes))
    heldout = heldout.subset(np.flatnonzero(~missing[heldout.labels]))
    synthetic, heldout, anchor = (random_subset(part, most) for part in (synthetic, heldout, train))
    anchors = features(anchor)
    centre = anchors.mean(0)
    scale = (anchors - centre).square().mean().sqrt().clamp(min=1e-12)
    fake, real = (
        (features(part) - centre) / scale if len(part) else anchors[:0]
        for part in (synthetic, heldout)
    )
    members = F.one_hot(torch.tensor(anchor.labels), len(classes)).float()
    centres = members.T @ (anchors - centre) / scale / members.sum(0).clamp(min=1)[:, None]

    tv = distances.two_sample(
        _with_labels(real, heldout.labels, centres),
        _with_labels(fake, synthetic.labels, centres),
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
        coverage={name: distances.coverage(*clouds) for name, clouds in by_class.items()},
        variety=variety,
        collapsed=[name for name, x in variety.items() if x is not None and x < COLLAPSED_BELOW],
        missing=[classes[label] for label in np.flatnonzero(missing).tolist()],
        nearest_to_source=None if synthetic.sources is None else float(neighbours.is_source.mean()),
    )
