"""Ranks images by how likely their labels are wrong.

A trained network has memorised its training labels, so a linear head on fixed features judges
them, each by the folds that did not see it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from gda_lightning.classifier.frozen.head import Head, fit_head, standardisation
from gda_lightning.classifier.frozen.learner import FrozenHead
from gda_lightning.classifier.learner import Learner
from gda_lightning.data.groups import group_numbers
from gda_lightning.data.images import ImageSet
from gda_lightning.data.splits import Dataset
from gda_lightning.metrics.calibration import Calibration, fit_temperature
from gda_lightning.pools.features import Features
from gda_lightning.report.cards import MAX_CARDS, NEIGHBOURS, Card, cards
from gda_lightning.report.mistakes import most_confident_mistakes

Row = dict[str, Any]


@dataclass(frozen=True)
class FixedFeatures:
    """Features that no label has shaped: a frozen model's own, or those that judge samples."""

    name: str
    extract: Callable[[ImageSet], Tensor]
    blocks: Sequence[int] | None = None

    @classmethod
    def of(cls, learner: Learner, data: Dataset, quality: str, device: torch.device) -> Self:
        if isinstance(learner, FrozenHead):
            network = learner.with_cache(data, device)
            learner.for_samples(network)  # The samples' features are then found in their cache.
            return cls(learner.model.name, network.features, network.backbone.blocks)
        features = Features.for_images(data.train.shape, quality, device)
        return cls(features.name, lru_cache(4)(features))

    def cards(
        self,
        images: ImageSet,
        probabilities: np.ndarray,
        predicted: np.ndarray,
        data: Dataset,
        count: int = MAX_CARDS,
    ) -> list[Card]:
        """Show the most confident wrong predictions beside their nearest training images."""
        rows = most_confident_mistakes(images, probabilities, predicted)[:count]
        if not len(rows):
            return []
        nearest = self._nearest(images.subset(rows), data.train, NEIGHBOURS)
        return cards(images.subset(rows), predicted[rows], probabilities[rows], nearest, data)

    def _nearest(self, images: ImageSet, train: ImageSet, count: int) -> list[list[int]]:
        """List each image's nearest training rows, from different groups and not from its own."""
        references = self.extract(train)
        _, scale = standardisation(references, self.blocks or [references.shape[1]])
        orders = torch.cdist(self.extract(images) * scale, references * scale).argsort(1)
        groups = train.names if train.groups is None else train.groups
        own_groups = images.names if images.groups is None else images.groups
        assert groups is not None
        assert own_groups is not None
        found = []
        for own, order in zip(own_groups, orders, strict=True):
            first_of_group = {own: -1}
            for row in order.tolist():
                if len(first_of_group) > count:
                    break
                first_of_group.setdefault(groups[row], row)
            found.append(list(first_of_group.values())[1:])
        return found


@dataclass(frozen=True)
class LabelCheck:
    """A head fitted to the real training images alone, and its view of each of them.

    Attributes:
        probabilities: (N, classes) out of fold. A row is NaN if no fold could judge its image.
    """

    features: FixedFeatures
    head: Head
    calibration: Calibration
    probabilities: np.ndarray

    @classmethod
    def of(cls, features: FixedFeatures, data: Dataset, seed: int) -> Self:
        train, classes = data.train, len(data.classes)
        points = features.extract(train)
        # Without class weights, every image of a rare class would look wrong.
        options: dict[str, Any] = {"groups": train.groups, "blocks": features.blocks, "seed": seed}
        head = fit_head(points, train.labels, classes, balanced=True, every_fold=True, **options)
        logits = np.full((len(train), classes), np.nan)
        if head.validation:
            logits = head.validation.logits.numpy()
        judged = ~np.isnan(logits).any(1)
        calibration = Calibration(fit_temperature(logits[judged], train.labels[judged]))
        return cls(features, head, calibration, calibration.probabilities(logits))

    @property
    def balanced_accuracy(self) -> float | None:
        return self.head.validation.accuracy if self.head.validation else None

    def probabilities_of(self, images: ImageSet) -> np.ndarray:
        logits = self.head.logits(self.features.extract(images))
        return self.calibration.probabilities(logits.numpy())


def ranked(
    images: ImageSet, probabilities: np.ndarray, classes: Sequence[str], **columns: Sequence[Any]
) -> list[Row]:
    """Return a row for each image, the least likely label first. Unjudged images come last."""
    labels, rows = images.labels, np.arange(len(images))
    own, likeliest = probabilities[rows, labels], np.nan_to_num(probabilities).argmax(1)
    # The odds against the likeliest other class tell a wrong label from a hard image.
    rivals = np.where(np.eye(len(classes), dtype=bool)[labels], 0, probabilities).max(1)
    order = np.argsort(own - rivals, kind="stable")
    names = images.names
    assert names is not None

    def row_of(row: int) -> Row:
        is_judged = not np.isnan(own[row])
        disagrees = is_judged and likeliest[row] != labels[row]
        return {
            "path": names[row],
            "label": classes[labels[row]],
            "label_probability": round(float(own[row]), 6) if is_judged else None,
            "likelier_label": classes[likeliest[row]] if disagrees else None,
            "likelier_probability": round(float(rivals[row]), 6) if disagrees else None,
            **{name: values[row] for name, values in columns.items()},
        }

    return list(map(row_of, order.tolist()))


def training_suspects(check: LabelCheck, data: Dataset) -> list[Row]:
    train, columns = data.train, {}
    if train.groups is not None:
        groups = group_numbers(train)
        pairs = np.unique(np.column_stack([groups, train.labels]), axis=0)
        disagree = np.bincount(pairs[:, 0])[groups] > 1
        columns = {"group": train.groups.tolist(), "group_labels_disagree": disagree.tolist()}
    return ranked(train, check.probabilities, data.classes, **columns)
