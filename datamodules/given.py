"""The images that a caller gives `GDADataModule`, in any of their forms, as an `ImageSet`."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gda_lightning.data.decoding import prepare_set
from gda_lightning.data.images import ImageSet
from gda_lightning.data.notes import tell
from gda_lightning.data.preparation import Preparation
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.user_files import (
    is_table_or_folder,
    read_images,
    read_like,
    read_user_pool,
)
from gda_lightning.data.splits import Parts
from gda_lightning.errors import InputError, nearest
from gda_lightning.pools.pool import check_same_classes, open_pool
from gda_lightning.store.files import default_cache

Images = ImageSet | tuple[Any, Any] | str | os.PathLike[str]


def existing_path(given: str | os.PathLike[str]) -> Path:
    if not (path := Path(given).expanduser()).exists():
        raise InputError(f"{path} does not exist.")
    return path


def _in_memory(images: ImageSet | tuple[Any, Any]) -> ImageSet:
    return images if isinstance(images, ImageSet) else ImageSet(*images)


def _relabelled(
    images: ImageSet, names: Sequence[str], classes: Sequence[str] | None, path: Path
) -> ImageSet:
    """From labels that count `names` to labels that count `classes`."""
    if classes is not None:
        number_of = {unicodedata.normalize("NFC", x): label for label, x in enumerate(classes)}
    elif all(name.isdecimal() for name in names):
        number_of = {name: int(name) for name in names}
    else:
        raise InputError(
            f"{path} names its classes, such as '{names[-1]}', and the real images only number "
            "theirs. Give classes=[...], the names in the order of the real labels."
        )
    if strangers := [names[x] for x in np.unique(images.labels) if names[x] not in number_of]:
        raise InputError(
            f"{path} has the class '{strangers[0]}', which the data lacks. "
            f"Did you mean '{nearest(strangers[0], number_of)}'?"
        )
    relabelled = images.subset(slice(None))
    relabelled.labels = np.array([number_of.get(name, -1) for name in names])[images.labels]
    return relabelled


def read_real(real: Images, classes: Sequence[str] | None) -> Parts:
    """The training images with any splits beside them. `classes` is empty if none are named."""
    if not isinstance(real, str | os.PathLike):
        return Parts(list(classes or ()), _in_memory(real))
    if not is_table_or_folder(path := existing_path(real)):
        return Parts(list(classes or ()), open_pool(path, default_cache()).samples)
    parts = read_images(path, default_cache(), ReadOptions())
    tell(parts.survey.all_notes())
    if classes is None:
        return parts
    validation, test = (
        x and _relabelled(x, parts.classes, classes, path) for x in (parts.validation, parts.test)
    )
    train = _relabelled(parts.train, parts.classes, classes, path)
    return Parts(list(classes), train, validation, test, parts.preparation)


def read_other(
    images: Images, split: str, like: Preparation, classes: Sequence[str] | None
) -> ImageSet:
    """Files are prepared `like` the real ones and matched by class name. Arrays stay as they are.

    Of a folder or table with splits, it takes `split`: "train", "validation" or "test".
    """
    if not isinstance(images, str | os.PathLike):
        return _in_memory(images)
    path, cache = existing_path(images), default_cache()
    if not is_table_or_folder(path):
        if classes is not None and split == "train":
            pool = read_user_pool(path, like, classes, cache, False, False)
        else:
            pool = open_pool(path, cache)
        if classes is not None:
            check_same_classes(pool.classes, classes, str(path))
        return pool.samples
    parts = read_like(path, cache, ReadOptions(), like)
    tell(parts.survey.all_notes())
    chosen = getattr(parts, split) if parts.validation or parts.test else parts.train
    if chosen is None:
        raise InputError(f"{path} has splits, but no {split} split. Give one of its folders.")
    return _relabelled(prepare_set(chosen, like), parts.classes, classes, path)
