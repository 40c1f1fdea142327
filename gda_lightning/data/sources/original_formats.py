"""Readers for the files in which the public data sets are published."""

import gzip
import pickle
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from gda_lightning.data.images import ImageSet
from gda_lightning.store.limits import ALWAYS_UNPACKED_BYTES, max_unpacked_bytes


def read_idx(path: Path) -> np.ndarray:
    content = path.read_bytes()
    if content[:2] == b"\x1f\x8b":
        with gzip.open(path) as packed:
            content = packed.read(most := max_unpacked_bytes(len(content)))
        if len(content) == most:
            raise ValueError(f"{path.name} expands more than the limit")
    if content[:3] != b"\0\0\x08":
        raise ValueError(f"{path.name} is not an IDX file of bytes")
    shape = np.frombuffer(content, ">u4", content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)


def read_svhn(path: Path) -> ImageSet:
    from scipy.io import loadmat

    content = loadmat(path, variable_names=["X", "y"])
    images = np.ascontiguousarray(content["X"].transpose(3, 0, 1, 2))
    return ImageSet(images, content["y"].astype(np.int64) % 10)  # The digit 0 is stored as 10.


class _Inert:
    """Stands in for NumPy's array and dtype, keeping only their pickled state."""

    def __init__(self, *arguments: Any) -> None:
        self.state: Any = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _CifarUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}".replace("._core.", ".core.") in (
            "numpy.core.multiarray._reconstruct",
            "numpy.ndarray",
            "numpy.dtype",
        ):
            return _Inert
        raise ValueError(f"it names {module}.{name}, which a CIFAR batch does not")


def _read_cifar_batch(file: IO[bytes]) -> dict[str, Any]:
    batch = _CifarUnpickler(file, encoding="bytes").load()
    return {_text(key): value for key, value in batch.items()}


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


def read_cifar_files(source: Path, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The named pickles of the "python version", from its archive or its unpacked folder."""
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
            if name in names and member.isfile() and (packed := archive.extractfile(member)):
                found[name] = _read_cifar_batch(packed)
    if missing := [name for name in names if name not in found]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    return found


def cifar_images(batches: Sequence[dict[str, Any]]) -> ImageSet:
    raw = b"".join(batch["data"].state[-1] for batch in batches)
    images = np.frombuffer(raw, np.uint8).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    labels = [batch["fine_labels" if "fine_labels" in batch else "labels"] for batch in batches]
    return ImageSet(np.ascontiguousarray(images), np.concatenate(labels))


def cifar_classes(meta: dict[str, Any], key: str) -> list[str]:
    return [_text(name) for name in meta[key]]
