"""Scores how unlike the real training images a new image is.

The score is the distance to the nearest training image, in the features that enter the network's
last layer (Sun et al., 2022). It is scaled so that an image above 1 is unfamiliar.
"""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from gda_lightning.data.groups import group_numbers
from gda_lightning.data.images import ImageSet, to_float
from gda_lightning.engine.hardware import evaluation_batch_size
from gda_lightning.engine.seeding import lasting_permutation

FLAGGED_FRACTION = 0.02  # So many held-out real images are called unfamiliar.
MAX_REFERENCES = 1000
MAX_CALIBRATION_IMAGES = 2000
MIN_VALIDATION_IMAGES = 50  # Fewer cannot show where their last 2% begin.
# A network may place a blank frame anywhere, so an image is also unfamiliar if it has under this
# fraction of the dullest training image's contrast.
MIN_RELATIVE_CONTRAST = 0.5
SMALLEST_CONTRAST = 1e-3  # This is an eighth of a grey level, and keeps the score finite.


def logits_and_features(network: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits, and the last linear layer's input, or without one the logits again."""
    entered: list[Tensor] = []
    layers = [module for module in network.modules() if isinstance(module, nn.Linear)][-1:]
    hooks = [x.register_forward_pre_hook(lambda _, given: entered.append(given[0])) for x in layers]
    try:
        logits = network(images)
    finally:
        for hook in hooks:
            hook.remove()
    is_last_layer = len(entered) == 1 and entered[0].ndim == 2
    return logits, (entered[0] if is_last_layer else logits).float()


def contrast(images: Tensor) -> Tensor:
    """Return (N, 1), the standard deviation of (N, C, H, W) images about their mean colours."""
    deviations = images - images.mean((2, 3), keepdim=True)
    return deviations.square().flatten(1).mean(1, keepdim=True).sqrt()


@torch.no_grad()
def measured(network: nn.Module, images: ImageSet, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the images' features and contrasts, on the CPU."""
    network.eval().to(device)
    features, contrasts = [], []
    for pixels in images.chunks(evaluation_batch_size(images.shape, device.type)):
        batch = to_float(pixels.to(device))
        features.append(logits_and_features(network, batch)[1].cpu())
        contrasts.append(contrast(batch).cpu())
    return torch.cat(features), torch.cat(contrasts)


def _at_most(images: ImageSet, count: int) -> ImageSet:
    return images.subset(np.sort(lasting_permutation(len(images), 0, "familiarity")[:count]))


class Familiarity(nn.Module):
    """Maps an image's features and contrast to its unfamiliarity.

    Args:
        references: (K, D) features of training images, less `centre`.
        radius: The distance to the nearest reference at which an image becomes unfamiliar.
        least_contrast: The contrast below which it does.
    """

    references: Tensor
    centre: Tensor
    radius: Tensor
    least_contrast: Tensor

    def __init__(
        self, references: Tensor, centre: Tensor, radius: Tensor, least_contrast: Tensor
    ) -> None:
        super().__init__()
        self.register_buffer("references", references.float())
        self.register_buffer("centre", centre)
        self.register_buffer("radius", radius)
        self.register_buffer("least_contrast", least_contrast)

    @classmethod
    def fit(
        cls,
        network: nn.Module,
        train: ImageSet,
        validation: ImageSet,
        device: torch.device,
        features_are_fixed: bool,
    ) -> Self:
        """Set the radius by images that are independent of the references.

        A training image is measured against the other groups. That is fair if the features are
        fixed, but a trained network has drawn its training images together, so validation images
        are preferred.
        """
        train = _at_most(train, MAX_REFERENCES)
        features, contrasts = measured(network, train, device)
        centre = features.mean(0)
        found = cls(
            features - centre, centre, torch.ones(()), MIN_RELATIVE_CONTRAST * contrasts.min()
        )
        distances = [torch.zeros(0)]
        if len(validation):
            held_out = measured(network, _at_most(validation, MAX_CALIBRATION_IMAGES), device)[0]
            distances.append(found.distances(held_out).amin(1))
        if features_are_fixed or len(validation) < MIN_VALIDATION_IMAGES:
            groups = torch.from_numpy(group_numbers(train))
            to_others = found.distances(features).where(groups[:, None] != groups, torch.inf)
            distances.append(to_others.amin(1).nan_to_num(posinf=0))
        # At this rank a new image exceeds the radius with the wanted probability.
        radius = np.quantile(torch.cat(distances).numpy(), 1 - FLAGGED_FRACTION, method="weibull")
        found.radius.fill_(max(float(radius), 1e-6))
        return found

    def distances(self, features: Tensor) -> Tensor:
        """Return (N, K) distances, by operations that every ONNX runtime has."""
        points = features - self.centre
        squares = points.square().sum(1, keepdim=True) - 2 * points @ self.references.T
        return (squares + self.references.square().sum(1)).relu().sqrt()

    def forward(self, features: Tensor, contrasts: Tensor) -> Tensor:
        """Return (N, 1) scores. They keep a second axis, since OpenCV needs one."""
        remoteness = self.distances(features).amin(1, keepdim=True) / self.radius
        return remoteness.maximum(self.least_contrast / (contrasts + SMALLEST_CONTRAST))
