"""The public data sets: torchvision supplies their addresses, checksums and file names."""

import pickle
import tarfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gda_lightning.data.download import download
from gda_lightning.data.images import ImageSet
from gda_lightning.data.sources import original_formats as formats
from gda_lightning.data.splits import SPLIT_SEED, Parts, stratified_cut
from gda_lightning.errors import InputError

DIGIT_NAMES = [str(digit) for digit in range(10)]
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    zlib.error,
    tarfile.TarError,
    pickle.UnpicklingError,
)


def read_digits() -> Parts:
    from sklearn.datasets import load_digits

    digits = load_digits()
    everything = ImageSet(np.round(digits.images * 255 / 16).astype(np.uint8), digits.target)
    train, rest = stratified_cut(everything, 900, SPLIT_SEED, "digits train")
    return Parts(DIGIT_NAMES, train, *stratified_cut(rest, 300, SPLIT_SEED, "digits validation"))


@dataclass(frozen=True)
class _Files:
    """Finds a set's files under the user's path or, without one, downloads them."""

    name: str
    path: Path | None
    cache: Path

    def get(self, filename: str, urls: Sequence[str], md5: str, *also: str) -> Path:
        if self.path is None:
            target = self.cache / "downloads" / self.name / filename
            return download(urls, target, md5, "With a copy at hand, give it as data.path=PATH.")
        for folder in ("", "raw/", "*/raw/"):  # torchvision keeps the IDX files two levels down.
            for name in (filename, *also):
                if found := sorted(self.path.glob(folder + name)):
                    return found[0]
        raise InputError(
            f"data.path={self.path} does not hold {filename}, which data={self.name} needs. "
            "For class folders or an npz file, use data=files."
        )


def _read_idx_set(source: Any, files: _Files, classes: list[str]) -> Parts:
    arrays = []
    for filename, md5 in source.resources:
        urls = [mirror + filename for mirror in source.mirrors]
        arrays.append(formats.read_idx(files.get(filename, urls, md5, filename[: -len(".gz")])))
    return Parts(classes, ImageSet(*arrays[:2]), test=ImageSet(*arrays[2:]))


def _read_cifar(source: Any, files: _Files) -> Parts:
    meta = source.meta["filename"]
    if files.path and (files.path.is_file() or (files.path / meta).is_file()):
        location = files.path
    else:
        location = files.get(source.filename, [source.url], source.tgz_md5, source.base_folder)
    train, test = ([name for name, _ in part] for part in (source.train_list, source.test_list))
    found = formats.read_cifar_files(location, [meta, *train, *test])
    return Parts(
        formats.cifar_classes(found[meta], source.meta["key"]),
        formats.cifar_images([found[name] for name in train]),
        test=formats.cifar_images([found[name] for name in test]),
    )


def _read_svhn(source: Any, files: _Files) -> Parts:
    train, test = (
        formats.read_svhn(files.get(filename, [url], md5))
        for url, filename, md5 in (source.split_list["train"], source.split_list["test"])
    )
    return Parts(DIGIT_NAMES, train, test=test)


def read_public_set(name: str, path: Path | None, cache: Path) -> Parts:
    from scipy.io.matlab import MatReadError
    from torchvision import datasets

    files = _Files(name, path, cache)
    readers = {
        "cifar10": lambda: _read_cifar(datasets.CIFAR10, files),
        "cifar100": lambda: _read_cifar(datasets.CIFAR100, files),
        "svhn": lambda: _read_svhn(datasets.SVHN, files),
        "mnist": lambda: _read_idx_set(datasets.MNIST, files, DIGIT_NAMES),
        "fashion_mnist": lambda: _read_idx_set(
            datasets.FashionMNIST, files, datasets.FashionMNIST.classes
        ),
    }
    try:
        return readers[name]()
    except InputError:
        raise
    except (*_DAMAGE, MatReadError) as error:
        where = path or cache / "downloads" / name
        raise InputError(f"{where} cannot be read as {name}: {error}.") from error
