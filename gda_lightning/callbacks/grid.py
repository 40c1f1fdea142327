"""A picture of what the classifier trains on."""

import os
from collections.abc import Sequence
from pathlib import Path

from PIL import Image
from pytorch_lightning import LightningModule, Trainer

from gda_lightning.callbacks.error_rates import mixed_data
from gda_lightning.datamodules import GDADataModule
from gda_lightning.engine.bases import Callback
from gda_lightning.report.pictures import class_grid
from gda_lightning.store.files import atomic


class SampleGrid(Callback):
    """Draws real and synthetic images class by class when training starts.

    The picture is kept as `image`, logged to loggers that take images, and saved at `path`.
    """

    def __init__(
        self,
        classes: Sequence[str] | None = None,
        path: str | os.PathLike[str] | None = None,
        *,
        data: GDADataModule | None = None,
    ) -> None:
        self.classes, self.path, self.data = classes, path, data
        self.image: Image.Image | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.measure(trainer, pl_module)

    def measure(self, trainer: Trainer, module: LightningModule) -> None:
        if not trainer.is_global_zero:
            return
        data = mixed_data(trainer, self.data)
        sets = {"real": data.real, "synthetic": data.synthetic} if data.m_G else {"real": data.real}
        numbers = [str(label) for label in range(data.real.labels.max() + 1)]
        self.image = class_grid(sets, self.classes or numbers)
        if self.path is not None:
            with atomic(Path(self.path)) as temporary:
                self.image.save(temporary)
        for logger in trainer.loggers:
            if hasattr(logger, "log_image"):
                logger.log_image("samples", [self.image], step=trainer.global_step)
