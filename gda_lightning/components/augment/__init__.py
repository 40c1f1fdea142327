"""What `augment=` chooses from."""

from typing import TYPE_CHECKING, Any

from gda_lightning.components.base import Component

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
