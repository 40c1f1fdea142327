"""From a data set's name and path to its splits."""

from pathlib import Path

from gda_lightning.datamodules.decoding import conform_all
from gda_lightning.datamodules.public_sets import read_digits, read_public_set
from gda_lightning.datamodules.splits import Dataset, split
from gda_lightning.datamodules.user_files import read_user_files


def load_dataset(
    name: str,
    cache: Path,
    path: Path | None = None,
    size: int | None = None,
    m_S: int | None = None,
    validation: int | None = None,
    seed: int = 0,
    skip_unreadable: bool = False,
) -> Dataset:
    if name == "digits":
        parts = read_digits()
    elif name != "files":
        parts = read_public_set(name, path, cache)
    else:
        assert path is not None
        parts = read_user_files(path, (size, size) if size else None, cache, skip_unreadable)
    data = split(name, parts, m_S, validation, seed)
    shape = (size, size, data.train.shape[2]) if size else data.train.shape
    splits = (conform_all(images, shape) for images in (data.train, data.validation, data.test))
    return Dataset(name, data.classes, *splits)
