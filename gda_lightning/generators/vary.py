"""Variations of real images that keep each class's mean and covariance."""

from typing import Any

from torch import Tensor

from gda_lightning.generators.base import Noise
from gda_lightning.generators.gaussian import Gaussian


class Vary(Gaussian):
    kind = "vary"

    def redraw(
        self, images: Tensor, labels: Tensor, strengths: Tensor, noise: Noise, **sampling: Any
    ) -> Tensor:
        means, fresh = self.means[labels].view(images.shape), strengths.view(-1, 1, 1, 1)
        kept = (1 - fresh**2).sqrt()
        return means + kept * (images - means) + fresh * (self.draw(labels, noise) - means)
