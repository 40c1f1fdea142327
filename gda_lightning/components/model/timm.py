from dataclasses import replace
from typing import TYPE_CHECKING

from gda_lightning.components.model import ModelSettings
from gda_lightning.keys import FROM_FILE, key, rules

if TYPE_CHECKING:
    from torch import nn

SMALLEST_SIDE, LARGEST_SIDE = 64, 224  # These shrink an image 32 times, and most learnt at 224.


class Timm(ModelSettings):
    """A pretrained network of timm's, fine-tuned."""

    built_in_names = ("timm",)
    library: str = key("timm", rules.one_of("timm"), "")
    name: str = key(FROM_FILE, rules.text, "Its name in timm.")
    pretrained: bool = key(FROM_FILE, rules.switch, "Start from its published weights.")
    size: int | None = key(
        FROM_FILE,
        rules.optional(rules.count(8)),
        "The side that images are scaled to. null doubles theirs, within 64 to 224.",
    )
    lr_scale: float = key(FROM_FILE, rules.positive, "The share of optim.lr that it takes.")

    def build(self, shape: tuple[int, int, int], classes: int) -> "nn.Module":
        from gda_lightning.networks.pretrained import TimmNetwork

        size = self.size or min(max(2 * max(shape[:2]), SMALLEST_SIDE), LARGEST_SIDE)
        return TimmNetwork(self.name, classes, self.pretrained, size)

    def rebuild(self, shape: tuple[int, int, int], classes: int) -> "nn.Module":
        return replace(self, pretrained=False).build(shape, classes)

    def last_layers(self, network: "nn.Module", blocks: int) -> "nn.Sequential":
        from torch import nn

        return nn.Sequential(network.get_submodule("model").get_classifier())  # type: ignore[operator]

    @property
    def saw_outside_data(self) -> bool:
        return self.pretrained

    @property
    def lr_share(self) -> float:
        return 1.0 if self.lr_scale is FROM_FILE else self.lr_scale
