"""Records which real images a generator or a pool has seen."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gda_lightning.data.images import ImageSet


@dataclass(frozen=True, eq=False)
class Provenance:
    """The real images that a generator or a pool has seen. The default means that it is unknown.

    Attributes:
        fingerprints: Hashes of the images known to have been seen, (n,) int64.
        training_set_of: A public data set whose whole training part was seen.
        complete: True if those two cover everything that was seen.
        model_labelled: True if a classifier, rather than the generator, gave the labels.
        resampling: How the hashed images were resampled. Hashes compare only if that is the same.
        saw_outside_data: True if the generator was pretrained on images outside the user's data.
    """

    fingerprints: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    training_set_of: str | None = None
    complete: bool = False
    model_labelled: bool = False
    resampling: str = ""
    saw_outside_data: bool = False

    @classmethod
    def fitted_on(cls, images: ImageSet, resampling: str = "") -> "Provenance":
        return cls(np.unique(images.fingerprints()), complete=True, resampling=resampling)

    @classmethod
    def released(cls, data: str) -> "Provenance":
        return cls(training_set_of=data, complete=True)

    def on_top_of(self, base: "Provenance") -> "Provenance":
        """Combine the records of a generator that saw `base` and was then adapted to these."""
        seen = np.union1d(base.fingerprints, self.fingerprints)
        return replace(base, fingerprints=seen, resampling=self.resampling)

    def header(self) -> dict[str, Any]:
        """Return everything but the fingerprints, as JSON values."""
        return {
            "training_set_of": self.training_set_of,
            "complete": self.complete,
            "model_labelled": self.model_labelled,
            "resampling": self.resampling,
            "saw_outside_data": self.saw_outside_data,
        }

    def could_miss(self, sets: Iterable[ImageSet], resampling: str) -> bool:
        """Tell whether hashes could miss seen images, because these were resampled another way."""
        if not self.complete or not len(self.fingerprints) or resampling == self.resampling:
            return False
        return not any(np.isin(images.fingerprints(), self.fingerprints).any() for images in sets)

    def count_seen(
        self, images: ImageSet, public_set: str | None, from_training_set: bool
    ) -> int | None:
        """Count how many of these images were seen, or return None if that is unknown."""
        if public_set and self.training_set_of == public_set and from_training_set:
            return len(images)
        seen = int(np.isin(images.fingerprints(), self.fingerprints).sum())
        # Users' files may be a re-encoded copy of a public set, which no hash would reveal.
        decidable = self.complete and not (self.training_set_of and not public_set)
        return seen if seen or decidable or not len(images) else None
