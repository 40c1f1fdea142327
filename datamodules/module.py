"""The Lightning data module that mixes real and synthetic images."""

import os
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
import torch.distributed as dist

from gda_lightning.data.grouping.finding import read_grouped
from gda_lightning.data.images import ImageSet, describe_shape
from gda_lightning.data.notes import tell
from gda_lightning.data.preparation import Preparation
from gda_lightning.data.reading import (
    GivenImages,
    existing_path,
    read_given,
    read_given_real,
)
from gda_lightning.data.screening import screen
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.splits import Dataset, Parts, split
from gda_lightning.datamodules.augment import Augment, Normalisation
from gda_lightning.datamodules.blending import Blend
from gda_lightning.datamodules.loaders import EvaluationBatches, Placement, TrainBatches
from gda_lightning.datamodules.mixing import MixPlan, draw_rows
from gda_lightning.datamodules.strong import StrongAugment
from gda_lightning.engine.bases import LightningDataModule
from gda_lightning.engine.hardware import evaluation_batch_size
from gda_lightning.errors import InputError
from gda_lightning.store.files import default_cache

if TYPE_CHECKING:
    from gda_lightning.datamodules.datasets import DatasetImages

Images = GivenImages | torch.utils.data.Dataset[Any]
BATCHES_AHEAD_OF_A_GPU = 4


def _is_dataset(images: Images) -> bool:
    is_pair = isinstance(images, tuple | list) and len(images) == 2
    return not is_pair and not isinstance(images, ImageSet | str | os.PathLike)


class GDADataModule(LightningDataModule):
    """Batches of (images, labels) that hold real and synthetic images in the ratio m_S:m_G.

    Images come out as (N, C, H, W) float32 in -1..1 on the trainer's device, labels as (N,)
    int64. Each set goes in as a map-style torch `Dataset`, an `ImageSet`, a pair of uint8 images
    and labels, or the path of an npz file, a folder of class folders or a table. `from_path` also
    makes missing splits.

    Args:
        real: The m_S real training images.
        synthetic: The pool. Without one, training is real-only. One that is read from a path
            loses its blank frames, and its copies of validation and test images.
        m_G: Train on this many rows of the pool, drawn at random, and hold out the rest.
            By default all rows train.
        heldout_synthetic: Samples of the same generator that are only measured on.
        batch_size: Global, over all processes. Lightning's `Tuner` may change it.
        real_fraction: A fixed fraction of real images in each batch. An epoch keeps its length.
        real_only_from: The step from which batches hold real images alone.
        augment: `CropFlip`, `StrongAugment`, or a torchvision transform or function of one
            (C, H, W) uint8 tensor. A `Normalize` in it replaces -1..1, in all batches.
        steps: Make one pass of the loader this many full batches, however many epochs they
            span. By default a pass is one epoch, which shows each image once.
        channels_last: Give images in channels-last memory format.
        classes: The names that the labels count. A folder or table of real images has its own.
        mixup: The alpha of mixup, or 0 for none. Training labels become (N, classes)
            probabilities, which `F.cross_entropy` takes.
        cutmix: The same for CutMix.
        augment_synthetic: False applies `augment` to the real images alone.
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
        augment: Augment | Callable[[Any], Any] | None = None,
        steps: int | None = None,
        seed: int = 0,
        channels_last: bool = False,
        classes: Sequence[str] | None = None,
        mixup: float = 0.0,
        cutmix: float = 0.0,
        augment_synthetic: bool = True,
    ) -> None:
        super().__init__()
        self._datasets: dict[str, DatasetImages] = {}
        parts = self._read_real(real, None if classes is None else [str(name) for name in classes])
        self.real, self._names = parts.train, parts.classes or None
        self.preparation = parts.preparation or Preparation(self.real.shape)
        self._check_labels(self.real, "real")
        validation = parts.validation if validation is None else validation
        self.validation = self._like_real(validation, "validation", "validation")
        self.test = self._like_real(parts.test if test is None else test, "test", "test")
        self.synthetic = self._like_real(synthetic, "synthetic", "train")
        self.heldout_synthetic = self._like_real(heldout_synthetic, "held-out synthetic", "train")
        if isinstance(synthetic, str | os.PathLike):
            self.synthetic = self._screened(self.synthetic)
        if m_G is not None:
            self.synthetic, spare = draw_rows(self.synthetic, m_G, seed)
            if heldout_synthetic is None:
                self.heldout_synthetic = spare
        self.m_S, self.m_G = len(self.real), len(self.synthetic)
        self.batch_size, self.seed, self.steps = batch_size, seed, steps
        self.real_fraction, self.real_only_from = real_fraction, real_only_from
        _ = self._plan  # Making the plan checks those values.
        self.augment_synthetic = augment_synthetic
        self._set_augment(augment)
        self._blend = Blend(mixup, cutmix, len(self.classes)) if mixup or cutmix else None
        self._memory_format = torch.channels_last if channels_last else torch.contiguous_format
        self._loader: TrainBatches | None = None
        self._resume_at: dict[str, int] = {}

    @classmethod
    def from_path(
        cls,
        path: str | os.PathLike[str],
        synthetic: Images | None = None,
        *,
        size: int | tuple[int, int] | None = None,
        m_S: int | None = None,
        cache: str | os.PathLike[str] | None = None,
        seed: int = 0,
        **options: Any,
    ) -> Self:
        """Read a folder, table or npz file, and split it as `gda train` does.

        Args:
            size: The resolution, or the height and width, to decode the images at.
            m_S: Train on this many of the training images, and by default on all.
            options: The `data.*` keys that say how to read, such as `label`, `group` and `fit`;
                and those of the constructor, except `validation`, `test` and `classes`.
        """
        shape = (size, size) if isinstance(size, int) else size
        if shape is not None and (len(shape) != 2 or min(shape) < 1):
            raise InputError(f"size must be a side or (height, width), of 1 or more; got {size}.")
        if taken := sorted({"validation", "test", "classes"} & set(options)):
            raise InputError(f"from_path takes {taken[0]} from {path}. Use GDADataModule(...).")
        cache = default_cache() if cache is None else Path(cache)
        keys = {x.name: options.pop(x.name) for x in fields(ReadOptions) if x.name in options}
        parts = read_grouped(existing_path(path), cache, ReadOptions(**keys), size=shape)
        data = split("files", parts, m_S, None, seed)
        tell(data.notes())
        splits: dict[str, Any] = {"validation": data.validation, "test": data.test}
        return cls(data.train, synthetic, classes=data.classes, seed=seed, **splits, **options)

    def _screened(self, pool: ImageSet) -> ImageSet:
        real = Dataset("files", self.classes, self.real, self.validation, self.test)
        pool, notes = screen(pool, real, default_cache())
        tell(notes)
        return pool

    @cached_property
    def classes(self) -> list[str]:
        """The name of each label. Where none were given, its number."""
        sets = self.real, self.synthetic, self.validation, self.test, self.heldout_synthetic
        return self._names or [*map(str, range(1 + max(x.labels.max(initial=0) for x in sets)))]

    @property
    def _plan(self) -> MixPlan:
        mixing = self.real_fraction, self.seed, self.steps is not None, self.real_only_from
        return MixPlan(self.m_S, self.m_G, self.batch_size, *mixing)

    @property
    def batches_per_pass(self) -> int:
        return self._plan.steps_per_epoch if self.steps is None else self.steps

    def _set_augment(self, augment: Augment | Callable[[Any], Any] | None) -> None:
        """Take the augmentation and the normalisation from `augment`, or else from the Datasets."""
        own = [self._datasets[name] for name in ("real", "synthetic") if name in self._datasets]
        augment = augment or next((x.random_transform for x in own if x.random_transform), None)
        normalisations = [x.normalisation for x in self._datasets.values()]
        self._augment_on_host = bool(augment) and not isinstance(augment, Augment)
        if isinstance(augment, StrongAugment):
            augment.check_fits(self.real.shape)
        elif augment and not isinstance(augment, Augment):
            from gda_lightning.datamodules.transforms import per_image

            augment = per_image(augment, self.real)
            normalisations.insert(0, augment.normalisation)
        self.augment, self._normalisation = augment, next(filter(None, normalisations), None)

    def _read_dataset(
        self, dataset: Any, name: str, like: Preparation | None, classes: Sequence[str] | None
    ) -> "DatasetImages":
        from gda_lightning.datamodules.datasets import read_dataset

        self._datasets[name] = read_dataset(dataset, name, like, classes)
        return self._datasets[name]

    def _read_real(self, real: Any, classes: Sequence[str] | None) -> Parts:
        if not _is_dataset(real):
            return read_given_real(real, classes)
        found = self._read_dataset(real, "real", None, classes)
        return Parts(found.classes or [], found.images)

    def _check_labels(self, images: ImageSet, name: str) -> None:
        if self._names and (highest := images.labels.max(initial=0)) >= len(self._names):
            raise InputError(
                f"the {name} images have label {highest}, "
                f"but the {len(self._names)} classes have labels 0..{len(self._names) - 1}."
            )

    def _like_real(self, images: Any, name: str, split_name: str) -> ImageSet:
        if images is None:
            return self.real.subset(slice(0))
        if _is_dataset(images):
            found = self._read_dataset(images, name, self.preparation, self._names).images
        else:
            found = read_given(images, split_name, self.preparation, self._names)
        self._check_labels(found, name)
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
        else:
            grouped = dist.is_available() and dist.is_initialized()
            rank, world_size = (dist.get_rank(), dist.get_world_size()) if grouped else (0, 1)
            device = torch.device("cpu")
        ahead = BATCHES_AHEAD_OF_A_GPU if device.type == "cuda" else 0
        normalisation = None
        if self._normalisation:
            normalisation = Normalisation(*(x.to(device) for x in self._normalisation))
        return Placement(rank, world_size, device, self._memory_format, ahead, normalisation)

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
            self._blend,
            self._augment_on_host,
            self.augment_synthetic,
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
        """Load this process's part of `images`, in order and without augmentation."""
        placement = self._placement()
        size = evaluation_batch_size(images.shape, placement.device.type)
        return EvaluationBatches(images, size, placement)

    def val_dataloader(self) -> EvaluationBatches:
        return self.evaluation_batches(self.validation)

    def test_dataloader(self) -> EvaluationBatches:
        return self.evaluation_batches(self.test)
