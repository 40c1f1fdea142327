"""What `model=` chooses from."""

from typing import TYPE_CHECKING, ClassVar

from gda_lightning.components.base import Component

if TYPE_CHECKING:
    from torch import nn


class ModelSettings(Component):
    """The classifier's network."""

    group = "model"
    takes_the_presets_width: ClassVar[bool] = False
    has_residual_blocks: ClassVar[bool] = False

    def build(self, shape: tuple[int, int, int], classes: int) -> "nn.Module":
        """From (N, C, H, W) floats in -1..1 to logits, for images of `shape` (H, W, C)."""
        raise NotImplementedError

    def rebuild(self, shape: tuple[int, int, int], classes: int) -> "nn.Module":
        """The same network, for stored weights, so it need fetch none."""
        return self.build(shape, classes)

    def last_layers(self, network: "nn.Module", blocks: int) -> "nn.Sequential":
        """The layers that give the logits, whose weights a certificate draws at random."""
        from torch import nn

        return nn.Sequential(*[x for x in network.modules() if isinstance(x, nn.Linear)][-1:])

    @property
    def saw_outside_data(self) -> bool:
        """Whether the network starts from weights that other images may have shaped."""
        return True

    @property
    def lr_share(self) -> float:
        """Of `optim.lr`."""
        return 1.0
