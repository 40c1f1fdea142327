"""A finished run's classifier, ready for use."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from gda_lightning.classifier.familiarity import Familiarity, contrast, logits_and_features
from gda_lightning.data.images import Shape, to_float
from gda_lightning.data.preparation import AnyImage, Preparation, UnitsCheck, as_batch, prepare
from gda_lightning.data.sources.options import Range
from gda_lightning.engine.hardware import evaluation_batch_size
from gda_lightning.metrics.calibration import Calibration


class _Pair(NamedTuple):
    label: str
    confidence: float


class Prediction(_Pair):
    """It unpacks as (label, confidence), and also tells whether the image is a strange one.

    Attributes:
        unfamiliarity: How unlike the training images it is. None if the run stored no such score.
    """

    unfamiliarity: float | None = None

    @property
    def unfamiliar(self) -> bool | None:
        """Whether the unfamiliarity is above 1, so that the label should not be trusted."""
        return None if self.unfamiliarity is None else self.unfamiliarity > 1

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, unfamiliar={self.unfamiliar})"


class Outputs(NamedTuple):
    """(N, classes) probabilities, and (N,) unfamiliarities, which are NaN without that score."""

    probabilities: np.ndarray
    unfamiliarity: np.ndarray

    @classmethod
    def joined(cls, batches: Iterable["Outputs"]) -> "Outputs":
        return cls(*map(np.concatenate, zip(*batches, strict=True)))


@dataclass(frozen=True)
class TrainedClassifier:
    """A trained network, with its class names and the way its images are prepared.

    Attributes:
        network: It maps (N, C, H, W) floats in -1..1, for images of `shape` (H, W, C), to logits.
        temperature: It divides the logits. It is None if the run had no validation images.
        decision_weights: The predicted class has the largest probability times its weight. It is
            None unless training gave the classes other than their real frequencies.
        operating: The negative class's number and the threshold, if there is an operating point.
        familiarity: It scores how unlike the training images an image is.
    """

    network: nn.Module
    classes: list[str]
    preparation: Preparation
    temperature: float | None = None
    decision_weights: tuple[float, ...] | None = None
    operating: tuple[int, float] | None = None
    familiarity: Familiarity | None = None

    @property
    def calibration(self) -> Calibration:
        return Calibration(self.temperature or 1.0, self.decision_weights, self.operating)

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
    def outputs_of_prepared(self, pixels: np.ndarray) -> Outputs:
        images = to_float(torch.from_numpy(pixels).to(self.device))
        logits, features = logits_and_features(self.network, images)
        probabilities = self.calibration.probabilities(logits.float().cpu().numpy())
        unfamiliarity = np.full(len(pixels), np.nan)
        if self.familiarity:
            unfamiliarity = self.familiarity(features, contrast(images))[:, 0].cpu().numpy()
        return Outputs(probabilities.astype(np.float32), unfamiliarity)

    def _outputs(self, images: AnyImage | Iterable[AnyImage], range: Range | None) -> Outputs:
        units = UnitsCheck(self.preparation)
        prepared = (
            units.add(prepare(image, self.preparation, range))
            for image in as_batch(images, self.shape, self.preparation.bands)
        )
        batches = [Outputs(np.empty((0, len(self.classes)), np.float32), np.empty(0))]
        while batch := list(islice(prepared, self.batch_size)):
            batches.append(self.outputs_of_prepared(np.stack(batch)))
        units.finish()
        return Outputs.joined(batches)

    def probabilities(
        self, images: AnyImage | Iterable[AnyImage], range: Range | None = None
    ) -> np.ndarray:
        """Return the probabilities, (N, classes), of one or many images.

        Args:
            images: Paths, PIL images or arrays of any size, grey or colour.
            range: Their black and white, if those are not the training images'.
        """
        return self._outputs(images, range).probabilities

    def predictions_from(self, outputs: Outputs) -> list[Prediction]:
        predictions = []
        labels = self.calibration.predict(outputs.probabilities)
        for label, probabilities, unfamiliarity in zip(labels, *outputs, strict=True):
            predictions.append(Prediction(self.classes[label], float(probabilities[label])))
            if self.familiarity:
                predictions[-1].unfamiliarity = float(unfamiliarity)
        return predictions

    def predict(
        self, images: AnyImage | Iterable[AnyImage], range: Range | None = None
    ) -> list[Prediction]:
        """Return each image's predicted class and its probability, with `.unfamiliar` beside."""
        return self.predictions_from(self._outputs(images, range))
