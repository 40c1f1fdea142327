"""A generator that can add nothing, for checking verdicts."""

from torch import Tensor

from gda_lightning.generators import Generator, Noise


class Copies(Generator):
    self_contained = True

    def redraw(self, images: Tensor, labels: Tensor, strengths: Tensor, noise: Noise) -> Tensor:
        return images
