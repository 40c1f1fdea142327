"""A generator that pastes the training images' masked defects onto its good images.

A sample depends only on its two real images and the seed, and the pairs come in an order that
depends only on their pixels. So the folds of a study make many of the same samples, although each
sees only its own training images, and a frozen backbone computes their features once.
"""

import hashlib
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gda_lightning.data.images import ImageSet, to_float
from gda_lightning.data.notes import quoted
from gda_lightning.data.splits import Dataset
from gda_lightning.engine.seeding import derive_seed, stream
from gda_lightning.errors import InputError
from gda_lightning.generators.base import Generator, Task
from gda_lightning.generators.paste.blending import Defect
from gda_lightning.generators.paste.config import PasteSettings
from gda_lightning.generators.paste.masks import Masks
from gda_lightning.generators.sources import Source
from gda_lightning.pools.provenance import Provenance
from gda_lightning.store.files import FORMAT, digest

MAX_IMAGES_PAIRED = 1000  # From each class.
MAX_MARKED_IN_BACKGROUND = 0.1  # A class of good parts may hold a few with a mask.
BRIGHTNESS_RANGE = (0.8, 1.2)


class Paste(Generator):
    """Makes equally many samples of each class. One without defects gets its own images, relit.

    Args:
        background: The label of the images to paste onto.
        mirror: True if a horizontal flip keeps an image's class.
    """

    def __init__(
        self, real: Dataset, masks: Masks, background: int, mirror: bool, seed: int
    ) -> None:
        present = tuple(int(count > 0) for count in real.class_counts)
        super().__init__(Task(real.train.shape, present, tuple(real.classes)))
        self.provenance = Provenance(complete=True)
        self.real, self.mirror, self.seed = real.train, mirror, seed
        self.fingerprints = real.train.fingerprints().view(np.uint64)
        self.has_defect = np.isin(np.arange(len(real.train)), masks.rows_with_a_defect())
        self.is_background = (real.train.labels == background) & ~self.has_defect
        self.has_defect &= real.train.labels != background
        self._pairs = cache(self._pairs_in_order)
        self._defect = cache(lambda row: Defect.lift(self._image(row), masks[row]))

    def _image(self, row: int) -> np.ndarray:
        return self.real.pixels(np.array([row]))[0]

    def _some_rows(self, is_wanted: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(is_wanted)
        return rows[np.argsort(self.fingerprints[rows], kind="stable")[:MAX_IMAGES_PAIRED]]

    def _pairs_in_order(self, label: int) -> np.ndarray:
        """Return the rows of the (source, background) pairs that make this class's samples."""
        in_class = self.real.labels == label
        if (in_class & self.has_defect).any():
            both = self._some_rows(in_class & self.has_defect), self._some_rows(self.is_background)
            pairs = np.stack(np.meshgrid(*both), -1).reshape(-1, 2)
        else:
            pairs = np.repeat(self._some_rows(in_class)[:, None], 2, 1)
        # These sums wrap around, which makes them random numbers that belong to the pair.
        ranks = self.fingerprints[pairs].sum(1) + np.uint64(derive_seed(self.seed, "paste"))
        return pairs[np.argsort(ranks, kind="stable")]

    def _recipes(self, rows: np.ndarray) -> list[tuple[int, int, int]]:
        """Return each sample's source, its background, and how often that pair came before."""
        recipes = []
        labels, indices = self.task._labels_of(rows), self.task._index_in_class(rows)
        for label, index in zip(labels.tolist(), indices.tolist(), strict=True):
            repeat, place = divmod(index, len(self._pairs(label)))
            recipes.append((*self._pairs(label)[place].tolist(), repeat))
        return recipes

    def parents(self, count: int, seed: int) -> tuple[ImageSet, np.ndarray]:
        return self.real, np.array(self._recipes(np.arange(count)), np.int64)[:, :2]

    def _render(self, source: int, background: int, repeat: int) -> np.ndarray:
        rng = stream(self.seed, "paste", *self.fingerprints[[source, background]].tolist(), repeat)
        flips = self.mirror & (rng.random(2) < 0.5)
        image = (self._image(background) * rng.uniform(*BRIGHTNESS_RANGE)).clip(0, 255)
        image = image[:, ::-1] if flips[0] else image
        if source == background:
            return image
        defect = self._defect(source)
        return (defect.mirrored(image.shape[1]) if flips[1] else defect).pasted_onto(image, rng)

    def _generate(self, rows: np.ndarray, seed: int, sampling: dict[str, Any]) -> Tensor:
        images = np.stack([self._render(*recipe) for recipe in self._recipes(rows)])
        return to_float(torch.from_numpy(images.round().astype(np.uint8)))


def _background_label(real: Dataset, marked_rows: np.ndarray, name: str | None) -> int:
    counts = real.class_counts
    marked = np.bincount(real.train.labels[marked_rows], minlength=len(counts))
    if name is not None:
        if name not in real.classes:
            raise InputError(f"generator.background={name} is none of {quoted(real.classes)}.")
        if marked[label := real.classes.index(name)] == counts[label]:
            raise InputError(f"generator.background={name} has no image without a masked defect.")
        return label
    unmarked = counts * (marked <= MAX_MARKED_IN_BACKGROUND * counts)
    if not unmarked.any():
        raise InputError(
            "generator=paste needs a class of images without defects to paste onto, and every "
            "class has masks. Name one with generator.background."
        )
    return int(unmarked.argmax())


def open_paste(real: Dataset, background: str | None, mirror: bool, seed: int) -> Source:
    if not PasteSettings.applies_to(real):
        raise InputError(
            "generator=paste needs masks, and the training images have none. Put each mask beside "
            "its image or in a masks/ folder, or give its path in a table's mask column."
        )
    masks = Masks(real.train, real.preparation)
    if not len(marked_rows := masks.rows_with_a_defect()):
        raise InputError("generator=paste has nothing to paste: every mask is empty or full.")
    label = _background_label(real, marked_rows, background)
    content = hashlib.blake2b(b"".join(masks[row].tobytes() for row in marked_rows)).hexdigest()
    about = real.train.digest(), real.classes, marked_rows.tolist(), content, label, mirror, seed
    return Source(digest(FORMAT, "paste", *about), Paste(real, masks, label, mirror, seed), real)
