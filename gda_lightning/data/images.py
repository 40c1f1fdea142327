"""Labelled uint8 images, and the one conversion between pixels and floats."""

import copy
import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gda_lightning.errors import InputError

if TYPE_CHECKING:  # Reading and inspecting images does without torch.
    from torch import Tensor

Shape = tuple[int, int, int]  # The height, the width and the channels.
BYTES_PER_BLOCK = 2**24
ROW_ATTRIBUTES = ("names", "paths", "files", "masks", "groups", "sources", "parents")


def to_float(pixels: "Tensor") -> "Tensor":
    """Convert (N, H, W, C) uint8 to (N, C, H, W) float32 in -1..1, channels-last in memory."""
    return pixels.permute(0, 3, 1, 2).float().div_(127.5).sub_(1)


def to_pixels(images: "Tensor") -> "Tensor":
    """Convert (N, C, H, W) floats, nominally in -1..1, to (N, H, W, C) uint8."""
    return (images * 127.5 + 128).clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous()


def describe_shape(shape: tuple[int, ...]) -> str:
    return "x".join(str(length) for length in shape)


class ImageSet:
    """Images (N, H, W, C) or (N, H, W) uint8 with integer labels (N,).

    A subset only keeps row numbers, so a memory-mapped pool is never copied. Each attribute
    below is an (N,) array that follows its images into every subset, or None if it is unknown.

    Attributes:
        names: What the user knows each image as, such as `photos/cat/1.png` or `set.npz[7]`.
        paths: Each file's path below `data.path`, with forward slashes.
        files: Where each file can be opened. For an archive, that is in the cache.
        masks: Where each image's mask can be opened, or the empty text if it has none.
        groups: Each image's patient, part or scene.
        sources: For variations, the fingerprint of the real image that each started from. A
            pasted sample has two, which makes it (N, 2).
        parents: For samples, (N, k) the rows of all the training images that shaped each, and -1
            to fill up. It is None if the generator was fitted on the training images.
        columns: The source's other table columns, npz arrays and DICOM tags, by name. Their
            values are text, which is empty where a value is missing.
    """

    def __init__(self, images: Any, labels: Any) -> None:
        images, labels = np.asarray(images), np.asarray(labels)
        if images.ndim == 3:
            images = images[..., None]
        if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] not in (1, 3):
            raise InputError(
                "images must be uint8 of shape (N, H, W), (N, H, W, 1) or (N, H, W, 3); "
                f"got {images.dtype} of shape {images.shape}."
            )
        if labels.shape[1:] == (1,):
            labels = labels[:, 0]
        if labels.shape != (len(images),) or labels.dtype.kind not in "iu":
            raise InputError(
                f"{len(images):,} images need one integer label each; "
                f"got {labels.dtype} of shape {labels.shape}."
            )
        if labels.min(initial=0) < 0:
            raise InputError(f"labels must be 0 or more; got {labels.min()}.")
        self.labels = labels.astype(np.int64)
        self.names: np.ndarray | None = None
        self.paths: np.ndarray | None = None
        self.files: np.ndarray | None = None
        self.masks: np.ndarray | None = None
        self.groups: np.ndarray | None = None
        self.sources: np.ndarray | None = None
        self.parents: np.ndarray | None = None
        self.columns: dict[str, np.ndarray] = {}
        self._array: np.ndarray = images
        self._rows: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> Shape:
        _, height, width, channels = self._array.shape
        return height, width, channels

    @property
    def images(self) -> np.ndarray:
        """All the pixels, (N, H, W, C) uint8."""
        return self._array if self._rows is None else self._array[self._rows]

    @property
    def is_stored(self) -> bool:
        """Whether the pixels exist. Those of a lazy pool would first have to be sampled."""
        return isinstance(self._array, np.ndarray)

    @property
    def stored_rows(self) -> np.ndarray:
        """Each image's row in the array that it was drawn from."""
        return np.arange(len(self)) if self._rows is None else self._rows

    def named(self, names: Any, groups: Any = None) -> "ImageSet":
        """Return the same images, with a name and perhaps a group for each."""
        result = copy.copy(self)
        result.names, result.groups = (
            None if texts is None else np.asarray(texts, object) for texts in (names, groups)
        )
        return result

    @staticmethod
    def with_rows_of(sets: Sequence["ImageSet"], images: np.ndarray) -> "ImageSet":
        """Give new pixels the labels, names and other columns of `sets`, one set after another."""
        result = ImageSet(images, np.concatenate([part.labels for part in sets]))
        for attribute in ROW_ATTRIBUTES:
            values = [getattr(part, attribute) for part in sets]
            if all(value is not None for value in values):
                setattr(result, attribute, np.concatenate(values))
        for name in dict.fromkeys(name for part in sets for name in part.columns):
            result.columns[name] = np.concatenate(
                [part.columns.get(name, np.full(len(part), "", object)) for part in sets]
            )
        return result

    def subset(self, rows: np.ndarray | slice) -> "ImageSet":
        chosen = copy.copy(self)
        for attribute in ("labels", *ROW_ATTRIBUTES):
            values = getattr(self, attribute)
            setattr(chosen, attribute, None if values is None else values[rows])
        chosen.columns = {name: values[rows] for name, values in self.columns.items()}
        if self._rows is not None:
            chosen._rows = self._rows[rows]
        elif isinstance(rows, slice):
            chosen._array = self._array[rows]
        else:
            chosen._rows = rows
        return chosen

    def pixels(self, rows: np.ndarray) -> np.ndarray:
        """Copy those rows' pixels, as (n, H, W, C) uint8."""
        return self._array[rows if self._rows is None else self._rows[rows]]

    def gather(self, rows: np.ndarray) -> "Tensor":
        """Copy those rows' pixels into a tensor."""
        import torch

        return torch.from_numpy(self.pixels(rows))

    def _ranges(self, size: int) -> Iterator[np.ndarray]:
        for start in range(0, len(self), size):
            yield np.arange(start, min(start + size, len(self)))

    def chunks(self, size: int = 2048) -> Iterator["Tensor"]:
        return map(self.gather, self._ranges(size))

    def blocks(self) -> Iterator[np.ndarray]:
        """Yield all the pixels, in pieces that take little memory however large an image is."""
        size = max(1, BYTES_PER_BLOCK // max(1, math.prod(self.shape)))
        return map(self.pixels, self._ranges(size))

    def fingerprints(self) -> np.ndarray:
        """Hash each image's pixels to 64 bits, as (N,) int64."""
        hashes = b"".join(
            hashlib.blake2b(image.tobytes(), digest_size=8).digest()
            for block in self.blocks()
            for image in block
        )
        return np.frombuffer(hashes, "<i8").copy()

    def digest(self) -> str:
        """Return a hash that changes with any pixel or label."""
        content = hashlib.blake2b(self.labels.tobytes() + str(self.shape).encode(), digest_size=8)
        for block in self.blocks():
            content.update(block.tobytes())
        return content.hexdigest()
