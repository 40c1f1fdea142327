"""The one place that decides whether a limit on real images is a guarantee."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from gda_lightning.theory.results import Bound, Label, weakest

FEWEST_OF_A_CLASS = 5  # held-out images, below which a class is thinly measured
MOST_DISCOUNTED = 0.02  # Among more near copies than this share, others probably went unnoticed.
MOST_THIN_SHARE = 0.01  # of the training images, that may lie in such classes


@dataclass(frozen=True)
class Evidence:
    """What is known against the images that a limit rests on. The default knows of nothing.

    Attributes:
        duplicates: Images that are exact copies of others.
        near_copies: Images that look nearly the same as others, perhaps by chance.
        discounted: How many fewer images the limit counts, to allow for near copies.
        shared_groups: Groups with both training and held-out images.
        unused_groups: Whether the data seems to have groups, which the run was not told of.
        thin_share: The share of the training images whose class has too few held-out ones.
        chose_model: Whether the images picked this model among others.
        seen_by_generator: How many of the images the generator learnt from.
        unknown_origins: The pretrained parts that may have learnt from them.
        declaration: The user's word that those parts did not.
        measured_range: Whether the images themselves set the intensity range.
        vouched: False in a user's own Trainer, until they say that the images steer nothing.
    """

    duplicates: int = 0
    near_copies: int = 0
    discounted: int = 0
    shared_groups: int = 0
    unused_groups: bool = False
    thin_share: float = 0.0
    chose_model: bool = False
    seen_by_generator: int = 0
    unknown_origins: tuple[str, ...] = ()
    declaration: str | None = None
    measured_range: bool = False
    vouched: bool = True

    @property
    def reasons(self) -> list[str]:
        """Why the limit is only an estimate. There are none for a guarantee."""
        faults = {
            f"{self.duplicates:,} image(s) are duplicates of others": self.duplicates,
            f"about {self.near_copies:,} image(s) look nearly the same as others": (
                self.near_copies > self.discounted
            ),
            f"{self.shared_groups:,} group(s) lie in two splits": self.shared_groups,
            "the images seem to come in groups, and data.group is not set": self.unused_groups,
            f"classes with under {FEWEST_OF_A_CLASS} held-out images make up "
            f"{self.thin_share:.0%} of the training images": self.thin_share > MOST_THIN_SHARE,
            "these images chose the model": self.chose_model,
            f"the generator saw {self.seen_by_generator:,} of these images": self.seen_by_generator,
            f"{' and '.join(self.unknown_origins)} may have seen these images, and nothing was "
            "declared": self.unknown_origins and not (self.declaration or "").strip(),
            "these images set the intensity range, and data.range did not": self.measured_range,
            "untouched_heldout does not say that these images steered nothing": not self.vouched,
        }
        return [reason for reason, found in faults.items() if found]

    @property
    def label(self) -> Label:
        return "estimate" if self.reasons else "guarantee"

    def discounting(self, images: int) -> Self:
        """For a limit on this many images, which can allow for a few near copies."""
        few = self.near_copies <= MOST_DISCOUNTED * images
        return replace(self, discounted=self.near_copies if few else 0)

    def labelled(self, bound: Bound) -> Bound:
        return replace(bound, label=weakest(bound.label, self.label))

    def as_dict(self) -> dict[str, Any]:
        facts = asdict(self) | {"unknown_origins": list(self.unknown_origins)}
        return {**facts, "label": self.label, "reasons": self.reasons}
