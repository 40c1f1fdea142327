"""From the `data.*` settings to a data set with its three splits."""

from pathlib import Path

from gda_lightning.data.config import DataSettings
from gda_lightning.data.folds import pooled, with_fold_held_out, with_share_of_training
from gda_lightning.data.resizing import resized
from gda_lightning.data.splits import Dataset, split


def load_whole(
    settings: DataSettings, cache: Path, m_S: int | None, seed: int, resolution: int | None
) -> Dataset:
    """Read the images, make the missing splits, and take m_S training images.

    Larger photographs are scaled down to `resolution`. `select_part` then cuts a fold from this.
    """
    seed = seed if settings.subset_seed is None else settings.subset_seed
    parts, takes_all = settings.read_at(cache, resolution), bool(settings.folds) and m_S is None
    data = split(settings.name, parts, m_S, 0 if takes_all else settings.validation, seed)
    size = settings.size
    shape = (size, size, data.train.shape[2]) if size else data.train.shape
    data = resized(data, shape, cache, data.preparation.fit)
    return pooled(data, with_validation=takes_all) if settings.folds else data


def select_part(settings: DataSettings, whole: Dataset, seed: int) -> Dataset:
    """Hold out `data.fold`, and keep `data.share` of the training images."""
    if settings.folds and settings.folds > 1:
        whole = with_fold_held_out(whole, settings.folds, settings.fold)
    return with_share_of_training(whole, settings.share, seed) if settings.share else whole


def load_dataset(
    settings: DataSettings,
    cache: Path,
    m_S: int | None = None,
    seed: int = 0,
    resolution: int | None = None,
) -> Dataset:
    """Return the images of one run."""
    return select_part(settings, load_whole(settings, cache, m_S, seed, resolution), seed)
