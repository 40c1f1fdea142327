"""What `augment=` chooses from."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from gda_lightning.config import key
from gda_lightning.config.components import Component
from gda_lightning.config.rules import number, switch

if TYPE_CHECKING:
    from gda_lightning.datamodules.augment import Augment


class AugmentSettings(Component):
    """Moves that are applied to each training batch, real and synthetic images alike."""

    config_group = "augment"

    def build(self, shape: tuple[int, int, int], flip: bool) -> "Augment | None":
        """For (H, W, C) images. `flip` says whether mirroring them keeps their class.

        The result has `draw(count, rng)`, which gives an array with a row for each image, and
        `apply(pixels, draws)`, which moves (N, H, W, C) uint8 images by those rows.
        """
        raise NotImplementedError

    def as_plain(self) -> Any:
        values = super().as_plain()
        return values if len(values) > 1 else self.name


SIDE_PER_PADDING = 8  # The paper pads 32 pixels by 4.


class Standard(AugmentSettings):
    """The paper's: pad by an eighth of the side, crop back, and mirror if `data.flip`."""

    built_in_names = ("standard",)

    def build(self, shape: tuple[int, int, int], flip: bool) -> "Augment":
        from gda_lightning.datamodules.augment import CropFlip

        return CropFlip(max(1, round(min(shape[:2]) / SIDE_PER_PADDING)), flip)


class NoAugment(AugmentSettings):
    """The images as they are."""

    built_in_names = ("none",)

    def build(self, shape: tuple[int, int, int], flip: bool) -> None:
        return None


class Strong(AugmentSettings):
    """Warps, colour changes and erasing. Turn off the moves that would change an image's class."""

    built_in_names = ("strong",)
    strength: float = key(1.0, number(0, 3), "Scales every move but the flips and turns.")
    shift: bool = key(True, switch, "Move by up to an eighth of the side.")
    rotation: bool = key(True, switch, "Turn by up to 20 degrees.")
    zoom: bool = key(True, switch, "Enlarge or shrink up to 1.3 times.")
    shear: bool = key(True, switch, "Slant by up to 10 degrees.")
    brightness: bool = key(True, switch, "Change brightness and contrast.")
    colour: bool = key(True, switch, "Change saturation and hue.")
    erasing: bool = key(True, switch, "Hide a box in one image of four.")
    vertical_flip: bool = key(
        False, switch, "Mirror up and down. data.flip mirrors left and right."
    )
    quarter_turns: bool = key(False, switch, "Turn square images by multiples of 90 degrees.")

    def build(self, shape: tuple[int, int, int], flip: bool) -> "Augment":
        from gda_lightning.datamodules.strong import StrongAugment

        moves = {name: x for name, x in asdict(self).items() if name not in ("name", "undeclared")}
        (augment := StrongAugment(flip=flip, **moves)).check_fits(shape)
        return augment
