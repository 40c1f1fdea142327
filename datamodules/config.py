"""The settings of the augmentations that `augment=` chooses from."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from gda_lightning.config import key
from gda_lightning.config.components import Component
from gda_lightning.config.rules import number, switch

if TYPE_CHECKING:
    from gda_lightning.datamodules.augment import Augment

PADDING_FRACTION = 1 / 8  # The paper pads 32 pixels by 4.


class AugmentSettings(Component):
    """An augmentation of each training batch, for real and synthetic images alike."""

    config_group = "augment"

    def build(self, shape: tuple[int, int, int], flip: bool) -> "Augment | None":
        """Build it for (H, W, C) images. `flip` says whether mirroring keeps their class.

        The result has `draw(count, rng)`, which gives an array with a row for each image, and
        `apply(pixels, draws)`, which augments (N, H, W, C) uint8 images by those rows.
        """
        raise NotImplementedError

    def as_plain(self) -> Any:
        values = super().as_plain()
        return values if len(values) > 1 else self.name


class Standard(AugmentSettings):
    """The paper's augmentation: pad by an eighth, crop back, and mirror if `data.flip`."""

    built_in_names = ("standard",)

    def build(self, shape: tuple[int, int, int], flip: bool) -> "Augment":
        from gda_lightning.datamodules.augment import CropFlip

        return CropFlip(max(1, round(min(shape[:2]) * PADDING_FRACTION)), flip)


class NoAugment(AugmentSettings):
    """No augmentation."""

    built_in_names = ("none",)

    def build(self, shape: tuple[int, int, int], flip: bool) -> None:
        return None


class Strong(AugmentSettings):
    """Affine warps, colour jitter and erasing. Turn off those that change an image's class."""

    built_in_names = ("strong",)
    strength: float = key(1.0, number(0, 3), "Scales everything but flips and quarter turns.")
    shift: bool = key(True, switch, "Translate by up to an eighth of the image size.")
    rotation: bool = key(True, switch, "Rotate by up to 20 degrees.")
    zoom: bool = key(True, switch, "Enlarge or shrink up to 1.3 times.")
    shear: bool = key(True, switch, "Slant by up to 10 degrees.")
    brightness: bool = key(True, switch, "Change brightness and contrast.")
    colour: bool = key(True, switch, "Change saturation and hue.")
    erasing: bool = key(True, switch, "Erase a box in one image of four.")
    vertical_flip: bool = key(
        False, switch, "Mirror up and down. data.flip mirrors left and right."
    )
    quarter_turns: bool = key(False, switch, "Rotate square images by multiples of 90 degrees.")

    def build(self, shape: tuple[int, int, int], flip: bool) -> "Augment":
        from gda_lightning.datamodules.strong import StrongAugment

        keys = {name: x for name, x in asdict(self).items() if name not in ("name", "undeclared")}
        augment = StrongAugment(flip=flip, **keys)
        augment.check_fits(shape)
        return augment
