"""A finished run's classifier, ready for use."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import nn

from gda_lightning.data.images import Shape, to_float
from gda_lightning.data.preparation import AnyImage, Preparation, UnitsCheck, as_batch, prepare
from gda_lightning.data.sources.options import Range
from gda_lightning.engine.hardware import evaluation_batch_size
from gda_lightning.metrics.calibration import Calibration


@dataclass(frozen=True)
class TrainedClassifier:
    """A trained network, with its class names and the way its images are prepared.

    Attributes:
        network: It maps (N, C, H, W) floats in -1..1, for images of `shape` (H, W, C), to logits.
        temperature: It divides the logits. It is None if the run had no validation images.
        decision_weights: The predicted class has the largest probability times its weight. It is
            None unless training gave the classes other than their real frequencies.
    """

    network: nn.Module
    classes: list[str]
    preparation: Preparation
    temperature: float | None = None
    decision_weights: tuple[float, ...] | None = None

    @property
    def calibration(self) -> Calibration:
        return Calibration(self.temperature or 1.0, self.decision_weights)

    @property
    def shape(self) -> Shape:
        return self.preparation.shape

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @property
    def batch_size(self) -> int:
        return evaluation_batch_size(self.shape, self.device.type)

    @torch.no_grad()
    def probabilities_of_prepared(self, pixels: np.ndarray) -> np.ndarray:
        logits = self.network(to_float(torch.from_numpy(pixels).to(self.device)))
        return self.calibration.probabilities(logits.float().cpu().numpy()).astype(np.float32)

    def probabilities(
        self, images: AnyImage | Iterable[AnyImage], range: Range | None = None
    ) -> np.ndarray:
        """Return the probabilities, (N, classes), of one or many images.

        Args:
            images: Paths, PIL images or arrays of any size, grey or colour.
            range: Their black and white, if those are not the training images'.
        """
        units = UnitsCheck(self.preparation)
        prepared = (
            units.add(prepare(image, self.preparation, range))
            for image in as_batch(images, self.shape, self.preparation.bands)
        )
        batches = [np.empty((0, len(self.classes)), np.float32)]
        while batch := list(islice(prepared, self.batch_size)):
            batches.append(self.probabilities_of_prepared(np.stack(batch)))
        units.finish()
        return np.concatenate(batches)

    def predict(
        self, images: AnyImage | Iterable[AnyImage], range: Range | None = None
    ) -> list[tuple[str, float]]:
        """Return each image's predicted class, and that class's probability."""
        rows = self.probabilities(images, range)
        labels = self.calibration.predict(rows)
        return [(self.classes[x], float(row[x])) for x, row in zip(labels, rows, strict=True)]
