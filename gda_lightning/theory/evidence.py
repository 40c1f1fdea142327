"""Decides whether a limit on real images is a guarantee or only an estimate."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from gda_lightning.errors import counted
from gda_lightning.theory.results import Bound, Label, weakest

# A class with fewer held-out images than this is called thin.
MIN_IMAGES_PER_CLASS = 5
# Thin classes may hold this fraction of the training images.
MAX_THIN_FRACTION = 0.01
# If a larger fraction of the images are near copies, others have probably gone unnoticed.
MAX_NEAR_COPY_FRACTION = 0.02


@dataclass(frozen=True)
class Evidence:
    """The known violations of a limit's assumptions. By default there are none.

    Attributes:
        duplicates: Images that are exact copies of others.
        near_copies: Images that look nearly the same as others, perhaps by chance.
        discounted: How many fewer images the limit counts, to allow for near copies.
        shared_groups: Groups with both training and held-out images.
        unused_groups: Whether the data seems to have groups, which the splits take no notice of.
        thin_share: The fraction of the training images whose class has too few held-out ones.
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
        """The reasons why the limit is only an estimate. A guarantee has none."""
        reasons = []
        if self.duplicates:
            duplicates = counted(self.duplicates, "image is a duplicate", "images are duplicates")
            reasons.append(f"{duplicates} of others")
        if self.near_copies > self.discounted:
            copies = counted(self.near_copies, "image looks", "images look")
            reasons.append(f"about {copies} nearly the same as others")
        if self.shared_groups:
            groups = counted(self.shared_groups, "group lies", "groups lie")
            reasons.append(f"{groups} in two splits")
        if self.unused_groups:
            reasons.append("the images seem to come in groups, and data.group is none")
        if self.thin_share > MAX_THIN_FRACTION:
            reasons.append(
                f"classes with under {MIN_IMAGES_PER_CLASS} held-out images make up "
                f"{self.thin_share:.0%} of the training images"
            )
        if self.chose_model:
            reasons.append("these images chose the model")
        if self.seen_by_generator:
            reasons.append(f"the generator saw {self.seen_by_generator:,} of these images")
        if self.unknown_origins and not (self.declaration or "").strip():
            parts = " and ".join(self.unknown_origins)
            reasons.append(f"{parts} may have seen these images, and nothing was declared")
        if self.measured_range:
            reasons.append("these images set the intensity range, and data.range did not")
        if not self.vouched:
            reasons.append("untouched_heldout does not say that these images steered nothing")
        return reasons

    @property
    def label(self) -> Label:
        return "estimate" if self.reasons else "guarantee"

    def discounting(self, images: int) -> Self:
        """Allow for the near copies in a limit on this many images, if they are few enough."""
        few = self.near_copies <= MAX_NEAR_COPY_FRACTION * images
        return replace(self, discounted=self.near_copies if few else 0)

    def labelled(self, bound: Bound) -> Bound:
        """Return the bound, downgraded to an estimate if there is a reason to."""
        return replace(bound, label=weakest(bound.label, self.label))

    def as_dict(self) -> dict[str, Any]:
        facts = asdict(self) | {"unknown_origins": list(self.unknown_origins)}
        return {**facts, "label": self.label, "reasons": self.reasons}
