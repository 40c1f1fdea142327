import torch

from gda_lightning.generators import Generator


class ClassMeans(Generator):
    def __init__(self, task, spread, unit):
        super().__init__(task)
        self.spread = spread * unit
        self.register_buffer("means", torch.zeros(task.classes, *task.shape))

    def fit(self, real, session):
        for label in set(real.labels):
            self.means[label] = torch.tensor(real.images[real.labels == label].mean(0) / 127.5 - 1)

    def draw(self, labels, noise, gain):
        images = self.means[labels] + gain * self.spread * noise.normal(*self.task.shape)
        return images.movedim(3, 1)
