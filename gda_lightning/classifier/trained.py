"""A finished run's classifier, ready for use."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import nn

from gda_lightning.data.images import Shape, to_float
from gda_lightning.data.preparation import AnyImage, Preparation, as_batch, prepare
from gda_lightning.engine.hardware import evaluation_batch_size


@dataclass(frozen=True)
class TrainedClassifier:
    """`network` maps (N, C, H, W) floats in -1..1, for images of `shape` (H, W, C), to logits.

    `temperature` divides them, and is None if the run had no validation images to calibrate on.
    """

    network: nn.Module
    classes: list[str]
    preparation: Preparation
    temperature: float | None = None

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
        return (logits / (self.temperature or 1)).softmax(1).cpu().numpy()

    def probabilities(self, images: AnyImage | Iterable[AnyImage]) -> np.ndarray:
        """(N, classes), for one or many paths, PIL images or arrays of any size, grey or colour."""
        prepared = (prepare(image, self.preparation) for image in as_batch(images, self.shape))
        found = [np.empty((0, len(self.classes)), np.float32)]
        while batch := list(islice(prepared, self.batch_size)):
            found.append(self.probabilities_of_prepared(np.stack(batch)))
        return np.concatenate(found)

    def predict(self, images: AnyImage | Iterable[AnyImage]) -> list[tuple[str, float]]:
        """Each image's most likely class, and its probability."""
        return [
            (self.classes[row.argmax()], float(row.max())) for row in self.probabilities(images)
        ]
