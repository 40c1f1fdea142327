"""The Lightning data module that mixes real and synthetic images."""

import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from pytorch_lightning import LightningDataModule

from gda_lightning.datamodules.augment import Augment
from gda_lightning.datamodules.images import ImageSet, describe_shape
from gda_lightning.datamodules.loaders import EvaluationBatches, Placement, TrainBatches
from gda_lightning.datamodules.mixing import MixPlan
from gda_lightning.datamodules.pool import draw_rows, open_pool
from gda_lightning.errors import InputError
from gda_lightning.files.storage import default_cache
from gda_lightning.system.hardware import evaluation_batch_size

Images = ImageSet | tuple[Any, Any] | str | os.PathLike[str]
BATCHES_AHEAD_OF_A_GPU = 4


def _as_image_set(images: Images) -> ImageSet:
    if isinstance(images, ImageSet):
        return images
    if isinstance(images, str | os.PathLike):
        return open_pool(Path(images), default_cache()).samples
    return ImageSet(*images)


class GDADataModule(LightningDataModule):
    """Batches of (images, labels) that hold real and synthetic images in the ratio m_S:m_G.

    Images come out as (N, C, H, W) float32 in -1..1 on the trainer's device, labels as (N,)
    int64. Each set goes in as an `ImageSet`, a pair of uint8 images and labels, or an npz path.

    Args:
        real: The m_S real training images.
        synthetic: The pool. Without one, training is real-only.
        m_G: Train on this many rows of the pool, drawn at random, and hold out the rest.
            By default all rows train.
        heldout_synthetic: Samples of the same generator that are only measured on.
        batch_size: Global, over all processes.
        real_fraction: A fixed real share of each batch. An epoch keeps its length.
        real_only_from: The step from which batches hold real images alone.
        steps: Make one pass of the loader this many full batches, however many epochs they
            span. By default a pass is one epoch, which shows each image once.
        channels_last: Give images in channels-last memory format.
    """

    def __init__(
        self,
        real: Images,
        synthetic: Images | None = None,
        *,
        m_G: int | None = None,
        validation: Images | None = None,
        test: Images | None = None,
        heldout_synthetic: Images | None = None,
        batch_size: int = 64,
        real_fraction: float | None = None,
        real_only_from: int | None = None,
        augment: Augment | None = None,
        steps: int | None = None,
        seed: int = 0,
        channels_last: bool = False,
    ) -> None:
        super().__init__()
        self.real = _as_image_set(real)
        self.validation = self._like_real(validation, "validation")
        self.test = self._like_real(test, "test")
        self.synthetic = self._like_real(synthetic, "synthetic")
        self.heldout_synthetic = self._like_real(heldout_synthetic, "held-out synthetic")
        if m_G is not None:
            self.synthetic, spare = draw_rows(self.synthetic, m_G, seed)
            if heldout_synthetic is None:
                self.heldout_synthetic = spare
        self.m_S, self.m_G = len(self.real), len(self.synthetic)
        self._plan = MixPlan(
            self.m_S, self.m_G, batch_size, real_fraction, seed, steps is not None, real_only_from
        )
        self.batches_per_pass = self._plan.steps_per_epoch if steps is None else steps
        self.batch_size, self.augment, self.seed = batch_size, augment, seed
        self._memory_format = torch.channels_last if channels_last else torch.contiguous_format
        self._loader: TrainBatches | None = None
        self._resume_at: dict[str, int] = {}

    def _like_real(self, images: Images | None, name: str) -> ImageSet:
        found = self.real.subset(slice(0)) if images is None else _as_image_set(images)
        if found.shape != self.real.shape:
            raise InputError(
                f"the {name} images are {describe_shape(found.shape)}, "
                f"but the real ones are {describe_shape(self.real.shape)}."
            )
        return found

    def _placement(self) -> Placement:
        if self.trainer is not None:
            rank, world_size = self.trainer.global_rank, self.trainer.world_size
            device = self.trainer.strategy.root_device
            ahead = BATCHES_AHEAD_OF_A_GPU if device.type == "cuda" else 0
            return Placement(rank, world_size, device, self._memory_format, ahead)
        grouped = dist.is_available() and dist.is_initialized()
        rank, world_size = (dist.get_rank(), dist.get_world_size()) if grouped else (0, 1)
        return Placement(rank, world_size, torch.device("cpu"), self._memory_format)

    def shown(self, batches: int) -> tuple[int, int]:
        """How many real and synthetic images the first `batches` batches hold, with repeats."""
        return self._plan.shown(batches)

    def train_dataloader(self) -> TrainBatches:
        placement = self._placement()
        self._plan.check_shares(placement.world_size)
        self._loader = TrainBatches(
            self.real,
            self.synthetic,
            self._plan,
            self.batches_per_pass,
            self.augment,
            self.seed,
            placement,
        )
        if self._resume_at:
            self._loader.load_state_dict(self._resume_at)
            self._resume_at = {}
        return self._loader

    def state_dict(self) -> dict[str, int]:
        """Lightning drops a loader's own state if `estimated_stepping_batches` is read early."""
        return {} if self._loader is None else self._loader.state_dict()

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self._resume_at = state_dict

    def evaluation_batches(self, images: ImageSet) -> EvaluationBatches:
        """This process's share of `images`, in order and without augmentation."""
        placement = self._placement()
        size = evaluation_batch_size(images.shape, placement.device.type)
        return EvaluationBatches(images, size, placement)

    def val_dataloader(self) -> EvaluationBatches:
        return self.evaluation_batches(self.validation)

    def test_dataloader(self) -> EvaluationBatches:
        return self.evaluation_batches(self.test)
