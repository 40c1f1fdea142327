"""A generator that returns its start images, so that a study should find no gain."""

from torch import Tensor

from gda_lightning.generators import Generator, Noise


class Copies(Generator):
    self_contained = True

    def redraw(self, images: Tensor, labels: Tensor, strengths: Tensor, noise: Noise) -> Tensor:
        return images
