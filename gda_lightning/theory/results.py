"""The types that the theory returns: values with a label that says how far to trust them."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Label = Literal["guarantee", "order", "estimate"]
STRONGEST_FIRST: tuple[Label, ...] = ("guarantee", "order", "estimate")


def weakest(*labels: Label) -> Label:
    """Return the least trustworthy of the labels."""
    return max(labels, key=STRONGEST_FIRST.index)


def caveat(label: str, vacuous: bool) -> str:
    """Return the label in brackets, as it follows a bound wherever that is printed."""
    return f"({label}{', vacuous' if vacuous else ''})"


@dataclass(frozen=True)
class Bound:
    """A sum of named terms, which is never clipped.

    Attributes:
        label: "guarantee" has every constant and proven inputs; "order" has its hidden constants
            set to 1, so only its shape means anything; "estimate" rests on a measurement.
        loss_range: The largest loss, M. A total that reaches it is vacuous.
    """

    terms: dict[str, float]
    label: Label
    loss_range: float = 1.0

    @property
    def total(self) -> float:
        return math.fsum(self.terms.values())

    @property
    def vacuous(self) -> bool:
        """Whether the bound reaches the range of the loss."""
        return self.total >= self.loss_range

    @property
    def divergence(self) -> float:
        """The term that comes from training on another distribution."""
        return self.terms.get("divergence", 0.0)

    @property
    def mixed(self) -> float:
        """The sum of the other terms, which bounds the gap on the mixed distribution."""
        return math.fsum(value for name, value in self.terms.items() if name != "divergence")

    @property
    def dominant(self) -> str:
        """The name of the largest term."""
        return max(self.terms, key=self.terms.__getitem__)

    def as_dict(self) -> dict[str, Any]:
        return {
            "total": self.total,
            "label": self.label,
            "vacuous": self.vacuous,
            "terms": dict(self.terms),
            "dominant": self.dominant,
        }

    def __str__(self) -> str:
        return f"{self.total:.3g} {caveat(self.label, self.vacuous)}"


@dataclass(frozen=True)
class LogBound:
    """A `Bound` kept as natural logs, because its terms may overflow. A zero term is -inf."""

    log_terms: dict[str, float]
    label: Label
    log_loss_range: float

    @property
    def log_total(self) -> float:
        return float(np.logaddexp.reduce(list(self.log_terms.values())))

    @property
    def vacuous(self) -> bool:
        return self.log_total >= self.log_loss_range

    def __str__(self) -> str:
        return f"exp({self.log_total:.3g}) {caveat(self.label, self.vacuous)}"


@dataclass(frozen=True)
class Input:
    """One of a bound's inputs, with its own label and where it came from."""

    value: float
    label: Label = "estimate"
    source: str = "given by the caller"


WORST_CASE = Input(1.0, "guarantee", "not measured, so its proven worst case")
