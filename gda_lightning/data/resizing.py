"""Resizes whole sets, for a generator that works at a lower resolution than the classifier."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gda_lightning.data.decoding import prepare_set
from gda_lightning.data.images import ImageSet, Shape
from gda_lightning.data.preparation import READER_VERSION, Preparation
from gda_lightning.data.splits import Dataset


def within(shape: Shape, resolution: int) -> Shape:
    """Scale a shape down, in proportion, until it is no taller or wider than `resolution`."""
    scale = min(1.0, resolution / max(shape[:2]))
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale)), shape[2]


def resized(data: Dataset, shape: Shape, cache: Path, fit: str = "stretch") -> Dataset:
    if shape == data.train.shape:
        return data
    train, validation, test = (
        prepare_set(x, Preparation(shape, fit), cache) for x in data.splits.values()
    )
    preparation = replace(data.preparation, shape=shape)
    return replace(data, train=train, validation=validation, test=test, prepared_by=preparation)


def resampling(data: Dataset, shape: Shape) -> str:
    """Describe how the images get to `shape`. The text is empty if they stay as they were stored.

    Generators and studies store this text to recognise their data, so its form must not change.
    """
    how = data.preparation
    changed = how.range or set(data.survey.sizes) - {data.train.shape[:2]}
    fields = f"shape={how.shape}, fit={how.fit!r}, range={how.range}, reader={READER_VERSION}"
    steps = [f"Preparation({fields})"] if changed else []
    if how.bands:
        steps.append(f"bands {how.bands}")
    if shape != data.train.shape:
        steps.append(f"shrunk from {data.train.shape}")
    return "; ".join(steps)


class _Enlarged(ImageSet):
    """A set whose rows are enlarged as they are asked for, so that a pool stays small on disk."""

    _shape: Shape

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def images(self) -> np.ndarray:
        return self.pixels(np.arange(len(self)))

    def pixels(self, rows: np.ndarray) -> np.ndarray:
        if not len(rows):
            return np.empty((0, *self.shape), np.uint8)
        import torch
        import torch.nn.functional as F

        small = torch.from_numpy(super().pixels(rows)).permute(0, 3, 1, 2)
        large = F.interpolate(small, self.shape[:2], mode="bicubic", antialias=True)
        return large.permute(0, 2, 3, 1).contiguous().numpy()


def enlarged(images: ImageSet, shape: Shape) -> ImageSet:
    if images.shape == shape:
        return images
    view = _Enlarged.__new__(_Enlarged)
    vars(view).update(vars(images), _shape=shape)
    return view
