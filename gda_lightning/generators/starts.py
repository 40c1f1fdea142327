"""Which real image each synthetic one starts from, and how far it strays."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gda_lightning.config.rules import span_of_shares
from gda_lightning.data.images import ImageSet
from gda_lightning.engine.seeding import lasting_permutation
from gda_lightning.errors import InputError
from gda_lightning.store.files import digest


class Starts:
    """The samples of a class take its real images in turn, so that all are used equally often."""

    def __init__(self, real: ImageSet, strength: float | Sequence[float]) -> None:
        self.real, self.strength = real, span_of_shares("strength", strength)

    @cached_property
    def fingerprints(self) -> np.ndarray:
        return self.real.fingerprints()

    def digest(self) -> str:
        return digest(self.real.digest(), self.strength)

    def rows(self, labels: np.ndarray, turns: np.ndarray, seed: int) -> np.ndarray:
        """The real row of each sample, given how many earlier samples have its label."""
        counts = np.bincount(self.real.labels, minlength=labels.max(initial=0) + 1)
        if len(absent := labels[counts[labels] == 0]):
            raise InputError(f"there is no real image of class {absent[0]} to start from.")
        shuffled = lasting_permutation(len(self.real), seed, "starts")
        by_class = shuffled[np.argsort(self.real.labels[shuffled], kind="stable")]
        return by_class[(counts.cumsum() - counts)[labels] + turns % counts[labels]]
