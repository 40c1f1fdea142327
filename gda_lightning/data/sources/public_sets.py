"""Reads the public data sets from the files in which they are published.

torchvision supplies their addresses, checksums and file names. Its own readers are not used,
because they unpickle CIFAR without restriction and cannot resume a download.
"""

import gzip
import pickle
import tarfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from gda_lightning.data.download import download
from gda_lightning.data.images import ImageSet
from gda_lightning.data.splits import SPLIT_SEED, Parts, stratified_cut
from gda_lightning.errors import InputError
from gda_lightning.store.limits import ALWAYS_UNPACKED_BYTES, max_unpacked_bytes

DIGIT_NAMES = [str(digit) for digit in range(10)]
GZIP_SIGNATURE = b"\x1f\x8b"
IDX_BYTES_SIGNATURE = b"\0\0\x08"
_READ_ERRORS = (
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


def _read_idx(path: Path) -> np.ndarray:
    """Read one array in MNIST's IDX format, which may be compressed with gzip."""
    content = path.read_bytes()
    if content.startswith(GZIP_SIGNATURE):
        limit = max_unpacked_bytes(len(content))
        with gzip.open(path) as packed:
            content = packed.read(limit)
        if len(content) == limit:
            raise ValueError(f"{path.name} expands more than the limit")
    if not content.startswith(IDX_BYTES_SIGNATURE):
        raise ValueError(f"{path.name} is not an IDX file of bytes")
    shape = np.frombuffer(content, ">u4", content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)


def _read_svhn_file(path: Path) -> ImageSet:
    from scipy.io import loadmat

    content = loadmat(path, variable_names=["X", "y"])
    images = np.ascontiguousarray(content["X"].transpose(3, 0, 1, 2))
    return ImageSet(images, content["y"].astype(np.int64) % 10)  # The digit 0 is stored as 10.


class _PickledState:
    """Stands in for NumPy's array and dtype, keeping only their pickled state."""

    def __init__(self, *arguments: Any) -> None:
        self.state: Any = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _CifarUnpickler(pickle.Unpickler):
    """Loads a CIFAR batch without running any code that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}".replace("._core.", ".core.") in (
            "numpy.core.multiarray._reconstruct",
            "numpy.ndarray",
            "numpy.dtype",
        ):
            return _PickledState
        raise ValueError(f"it names {module}.{name}, which a CIFAR batch does not")


def _read_cifar_batch(file: IO[bytes]) -> dict[str, Any]:
    batch = _CifarUnpickler(file, encoding="bytes").load()
    return {_text(key): value for key, value in batch.items()}


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _read_cifar_files(source: Path, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Read the named pickles of CIFAR's "python version", from its archive or its folder."""
    found = {}
    if source.is_dir():
        for name in names:
            with (source / name).open("rb") as file:
                found[name] = _read_cifar_batch(file)
        return found
    with tarfile.open(source) as archive:
        for member in archive:
            name = Path(member.name).name
            if member.size > ALWAYS_UNPACKED_BYTES:
                raise ValueError(f"{name} expands more than the limit")
            packed = archive.extractfile(member) if member.isfile() else None
            if packed and name in names:
                found[name] = _read_cifar_batch(packed)
    missing = [name for name in names if name not in found]
    if missing:
        raise ValueError(f"it lacks {', '.join(missing)}")
    return found


def _cifar_images(batches: Sequence[dict[str, Any]]) -> ImageSet:
    raw = b"".join(batch["data"].state[-1] for batch in batches)
    images = np.frombuffer(raw, np.uint8).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    labels = [batch["fine_labels" if "fine_labels" in batch else "labels"] for batch in batches]
    return ImageSet(np.ascontiguousarray(images), np.concatenate(labels))


def read_digits() -> Parts:
    """Read scikit-learn's 8x8 digits, in a fixed split of 900, 300 and 597 images."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    everything = ImageSet(np.round(digits.images * 255 / 16).astype(np.uint8), digits.target)
    train, rest = stratified_cut(everything, 900, SPLIT_SEED, "digits train")
    return Parts(DIGIT_NAMES, train, *stratified_cut(rest, 300, SPLIT_SEED, "digits validation"))


@dataclass(frozen=True)
class _FileFinder:
    """Finds a set's files under the user's path or, without one, downloads them."""

    name: str
    path: Path | None
    cache: Path

    def get(self, filename: str, urls: Sequence[str], md5: str, *other_names: str) -> Path:
        if self.path is None:
            target = self.cache / "downloads" / self.name / filename
            return download(urls, target, md5, "With a copy at hand, give it as data.path=PATH.")
        for folder in ("", "raw/", "*/raw/"):  # torchvision keeps the IDX files two levels down.
            for name in (filename, *other_names):
                found = sorted(self.path.glob(folder + name))
                if found:
                    return found[0]
        raise InputError(
            f"data.path={self.path} does not hold {filename}, which data={self.name} needs. "
            "For class folders or an npz file, use data=files."
        )


def _read_idx_set(source: Any, files: _FileFinder, classes: list[str]) -> Parts:
    arrays = []
    for filename, md5 in source.resources:
        urls = [mirror + filename for mirror in source.mirrors]
        arrays.append(_read_idx(files.get(filename, urls, md5, filename.removesuffix(".gz"))))
    return Parts(classes, ImageSet(*arrays[:2]), test=ImageSet(*arrays[2:]))


def _read_cifar(source: Any, files: _FileFinder) -> Parts:
    meta = source.meta["filename"]
    if files.path and (files.path.is_file() or (files.path / meta).is_file()):
        location = files.path
    else:
        location = files.get(source.filename, [source.url], source.tgz_md5, source.base_folder)
    train, test = ([name for name, _ in part] for part in (source.train_list, source.test_list))
    found = _read_cifar_files(location, [meta, *train, *test])
    return Parts(
        [_text(name) for name in found[meta][source.meta["key"]]],
        _cifar_images([found[name] for name in train]),
        test=_cifar_images([found[name] for name in test]),
    )


def _read_svhn(source: Any, files: _FileFinder) -> Parts:
    train, test = (
        _read_svhn_file(files.get(filename, [url], md5))
        for url, filename, md5 in (source.split_list["train"], source.split_list["test"])
    )
    return Parts(DIGIT_NAMES, train, test=test)


def read_public_set(name: str, path: Path | None, cache: Path) -> Parts:
    """Read a public set from the files at `path` or, without one, download it into `cache`."""
    from scipy.io.matlab import MatReadError
    from torchvision import datasets

    files = _FileFinder(name, path, cache)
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
    except (*_READ_ERRORS, MatReadError) as error:
        where = path or cache / "downloads" / name
        raise InputError(f"{where} cannot be read as {name}: {error}.") from error
