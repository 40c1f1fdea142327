from dataclasses import asdict
from typing import TYPE_CHECKING

from gda_lightning.components.augment import AugmentSettings
from gda_lightning.keys import key
from gda_lightning.keys.rules import number, switch

if TYPE_CHECKING:
    from gda_lightning.datamodules.augment import Augment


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
