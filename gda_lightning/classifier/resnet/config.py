"""The keys of the ResNets."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from gda_lightning.classifier.config import ModelSettings
from gda_lightning.config import key, rules

if TYPE_CHECKING:
    from torch import nn

# Pixels times width squared. Below it, converting the weights costs more than bfloat16 saves.
MIN_WORK_FOR_BFLOAT16 = 2**14
MIN_LIGHTER_WIDTH = 8
MIN_FEATURE_MAP = 14  # The resolution that a lighter ResNet keeps after its first layer.


class ResNetSettings(ModelSettings):
    """The paper's CIFAR-style ResNets, trained from scratch."""

    built_in_names = ("resnet18", "resnet34", "resnet50")
    takes_the_presets_width = has_residual_blocks = True
    width: int = key(64, rules.count(1), "Channels of the first stage. The data's preset sets it.")
    stride: int = key(
        1, rules.count(1), "The first layer's stride. 2 is about four times as quick."
    )

    def build(self, shape: tuple[int, int, int], classes: int) -> "nn.Module":
        from gda_lightning.classifier.resnet import network as resnet

        return resnet.ResNet(self.name, classes, shape[2], self.width, self.stride)

    def gains_from_bfloat16(self, shape: tuple[int, int, int]) -> bool:
        return shape[0] * shape[1] * (self.width / self.stride) ** 2 >= MIN_WORK_FOR_BFLOAT16

    def lighter(self, resolution: int, fixed: Collection[str]) -> list[dict[str, Any]]:
        # A stride comes first, since it is about as accurate as half the width and is quicker.
        found: list[dict[str, Any]] = []
        if "model.stride" not in fixed:
            strides = 2 * self.stride, 4 * self.stride
            found += [{"model.stride": x} for x in strides if resolution >= x * MIN_FEATURE_MAP]
        if "model.width" not in fixed and self.width // 2 >= MIN_LIGHTER_WIDTH:
            found.append({**(found[-1] if found else {}), "model.width": self.width // 2})
        return found

    def last_layers(self, network: "nn.Module", blocks: int) -> "nn.Sequential":
        from torch import nn

        last = list(network.get_submodule("blocks").children())[-blocks:]
        before = [*last, nn.AdaptiveAvgPool2d(1), nn.Flatten()] if blocks else []
        return nn.Sequential(*before, network.get_submodule("head"))

    @property
    def saw_outside_data(self) -> bool:
        return False
