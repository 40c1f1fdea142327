"""Which real images a generator or a pool has seen."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gda_lightning.data.images import ImageSet


@dataclass(frozen=True, eq=False)
class Provenance:
    """The default says that nothing is known.

    Attributes:
        fingerprints: Hashes of the images known to have been seen, (n,) int64.
        training_set_of: A public data set whose whole training part was seen.
        complete: Whether those two cover everything that was seen.
        model_labelled: Whether a classifier, rather than the generator, gave the labels.
        resampling: How the hashed images were resampled. Hashes compare only if that is the same.
        saw_outside_data: Whether the generator was pretrained by someone else, on their images.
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
        """Of a generator that saw `base`, and was then adapted to these images."""
        seen = np.union1d(base.fingerprints, self.fingerprints)
        return replace(base, fingerprints=seen, resampling=self.resampling)

    def header(self) -> dict[str, Any]:
        """Everything but the fingerprints, as JSON values."""
        return {
            "training_set_of": self.training_set_of,
            "complete": self.complete,
            "model_labelled": self.model_labelled,
            "resampling": self.resampling,
            "saw_outside_data": self.saw_outside_data,
        }

    def could_miss(self, sets: Iterable[ImageSet], resampling: str) -> bool:
        """Whether these may be the very images that were seen, with other pixels."""
        if not self.complete or not len(self.fingerprints) or resampling == self.resampling:
            return False
        return not any(np.isin(x.fingerprints(), self.fingerprints).any() for x in sets)

    def count_seen(
        self, images: ImageSet, public_set: str | None, from_training_set: bool
    ) -> int | None:
        """How many of these images were seen, or None if that is unknown."""
        if public_set and self.training_set_of == public_set and from_training_set:
            return len(images)
        seen = int(np.isin(images.fingerprints(), self.fingerprints).sum())
        # Users' files may be a re-encoded copy of a public set, which no hash would reveal.
        decidable = self.complete and not (self.training_set_of and not public_set)
        return seen if seen or decidable or not len(images) else None
