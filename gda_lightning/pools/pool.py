"""Reads and writes pools: npz files with the arrays `image` and `label`, as published ones have."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gda_lightning.data.images import ImageSet, Shape, describe_shape
from gda_lightning.data.notes import Note
from gda_lightning.data.npz import Streamed, map_member, member_names, write_npz
from gda_lightning.errors import InputError
from gda_lightning.pools.provenance import Provenance
from gda_lightning.store.files import FORMAT, check_format


@dataclass(frozen=True)
class Pool:
    """A pool is a set of finished synthetic images.

    Attributes:
        classes: The class names that the labels index, if the pool records them.
        notes: What there is to say, such as which files were left out.
        screened_out: How many of its images were blank, or copies of held-out ones.
        unread: How many further image files it has, which the run had no use for.
    """

    samples: ImageSet
    provenance: Provenance
    classes: list[str] | None = None
    notes: Sequence[Note] = ()
    screened_out: int = 0
    unread: int = 0

    @property
    def size(self) -> int:
        return len(self.samples) + self.unread

    def check_fits(self, shape: Shape, classes: Sequence[str], name: str) -> None:
        if self.samples.shape != shape:
            raise InputError(
                f"{name} holds {describe_shape(self.samples.shape)} images, but the data's are "
                f"{describe_shape(shape)}. Use a pool of that shape, or the data it was made for."
            )
        highest = self.samples.labels.max(initial=0)
        if highest >= len(classes):
            raise InputError(
                f"{name} has label {highest}, but the data's labels are 0..{len(classes) - 1}."
            )
        check_same_classes(self.classes, classes, name)

    def in_order_of(self, classes: Sequence[str]) -> "Pool":
        """Renumber the labels, if the pool names only classes among these."""
        if not self.classes or self.classes == list(classes) or set(self.classes) - set(classes):
            return self
        samples = self.samples.subset(slice(None))
        samples.labels = np.array([*map(list(classes).index, self.classes)])[samples.labels]
        return replace(self, samples=samples, classes=list(classes))


def check_same_classes(theirs: Sequence[str] | None, ours: Sequence[str], name: str) -> None:
    """Refuse a pool or a generator that records other class names than the data's."""
    if theirs is not None and list(theirs) != list(ours):
        raise InputError(
            f"{name} was made for the {len(theirs)} classes {list(theirs[:12])}, "
            f"but the data has the {len(ours)} classes {list(ours[:12])}."
        )


def open_pool(path: Path, cache: Path) -> Pool:
    """Memory-map a pool. A compressed one is unpacked into the cache first."""
    names = member_names(path)
    if not {"image", "label"} <= set(names):
        raise InputError(
            f"{path} is not a pool: it needs the arrays 'image' (N, H, W, C) uint8 and "
            f"'label' (N,), and has {names}."
        )
    images, labels = map_member(path, "image", cache), map_member(path, "label", cache)
    try:
        samples = ImageSet(images, labels)
    except InputError as error:
        raise InputError(f"{path} is not a pool: {error}") from error
    if "gda_source" in names:
        samples.sources = np.array(map_member(path, "gda_source", cache))
        if samples.sources.shape[:1] != samples.labels.shape:
            raise InputError(f"{path} needs one gda_source for each image, or none at all.")
    if not {"gda_header", "gda_seen"} <= set(names):
        return Pool(samples, Provenance())
    try:
        header = json.loads(map_member(path, "gda_header", cache).tobytes())
        check_format(header["format"], path)
        seen = np.array(map_member(path, "gda_seen", cache))
        return Pool(samples, Provenance(seen, **header["provenance"]), header["classes"])
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} has a damaged header: {error!r}.") from error


def write_pool(
    path: Path,
    pixels: Iterable[np.ndarray],
    labels: np.ndarray,
    shape: Shape,
    provenance: Provenance,
    classes: Sequence[str],
    sources: np.ndarray | None = None,
) -> None:
    """Write a pool from consecutive pieces of its images."""
    header = {"format": FORMAT, "classes": list(classes), "provenance": provenance.header()}
    arrays: dict[str, np.ndarray | Streamed] = {
        "image": Streamed((len(labels), *shape), pixels),
        "label": labels,
        "gda_header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "gda_seen": provenance.fingerprints,
    }
    if sources is not None:
        arrays["gda_source"] = sources
    write_npz(path, arrays.items())
