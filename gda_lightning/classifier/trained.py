"""A finished run's classifier, ready for use."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from PIL import Image
from torch import nn

from gda_lightning.datamodules.decoding import conform
from gda_lightning.datamodules.images import Shape, to_float

BATCH_SIZE = 128
AnyImage = str | os.PathLike[str] | Image.Image | np.ndarray


@dataclass(frozen=True)
class TrainedClassifier:
    """`network` maps (N, C, H, W) floats in -1..1, for images of `shape` (H, W, C), to logits."""

    network: nn.Module
    classes: list[str]
    shape: Shape

    @torch.no_grad()
    def probabilities(self, images: Iterable[AnyImage]) -> np.ndarray:
        """(N, classes), for paths, PIL images or uint8 arrays of any size, grey or colour."""
        if isinstance(images, str | os.PathLike | Image.Image):
            images = [images]
        device, remaining = next(self.network.parameters()).device, iter(images)
        found = [torch.empty(0, len(self.classes))]
        while batch := [conform(image, self.shape) for image in islice(remaining, BATCH_SIZE)]:
            pixels = torch.from_numpy(np.stack(batch)).to(device)
            found.append(self.network(to_float(pixels)).softmax(1).cpu())
        return torch.cat(found).numpy()

    def predict(self, images: Iterable[AnyImage]) -> list[tuple[str, float]]:
        """Each image's most likely class, and its probability."""
        return [
            (self.classes[row.argmax()], float(row.max())) for row in self.probabilities(images)
        ]
