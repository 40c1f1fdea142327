import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from gda_lightning.classifier.config import ModelSettings
from gda_lightning.config import FROM_FILE, key, rules
from gda_lightning.store.files import file_stamp

if TYPE_CHECKING:
    from torch import nn

    from gda_lightning.classifier import Classifier
    from gda_lightning.classifier.backbones.backbone import Backbone
    from gda_lightning.classifier.recipe import Recipe

MOST_USUAL_SYNTHETIC = 2000  # Each costs a pass through the backbone.


@lru_cache(1)
def _backbone(name: str, side: int | None, _stamps: tuple[object, ...]) -> "Backbone":
    """A study's cells share it, until a file in its folder changes."""
    from gda_lightning.classifier.backbones.backbone import load_backbone

    return load_backbone(name, side)


class FrozenSettings(ModelSettings):
    """A pretrained backbone, frozen, under a linear head. Steps and augmentation do not apply."""

    built_in_names = ("frozen",)
    is_solved_at_once, suits_first_defaults = True, False
    library: str = key(FROM_FILE, rules.one_of("frozen"), "")
    name: str = key(
        FROM_FILE, rules.text, "A timm or transformers model, or its folder.", verbatim=True
    )
    size: int | None = key(
        None, rules.optional(rules.count(8)), "The side that it sees. null is the one it learnt at."
    )
    penalty: float | None = key(
        None, rules.optional(rules.positive), "On the head's weights. null cross-validates it."
    )
    bfloat16: bool | str = key(
        "auto", rules.switch_or_auto, "Quicker and less exact features. auto follows the run."
    )

    @classmethod
    def scaled_keys(cls, m_S: int) -> Mapping[str, Any]:
        return {"mG": min(m_S, MOST_USUAL_SYNTHETIC)}

    def preferred_side(self) -> int:
        from gda_lightning.classifier.backbones.architectures import describe

        return self.size or describe(self.name).side

    def build(self, shape: tuple[int, int, int], classes: int) -> "nn.Module":
        from gda_lightning.classifier.frozen.network import FrozenNetwork

        stamps = tuple(map(file_stamp, sorted(Path(self.name).expanduser().glob("*.*"))))
        backbone = copy.copy(_backbone(self.name, self.size, stamps))  # The weights stay shared.
        backbone.in_bfloat16 = self.bfloat16 is True
        return FrozenNetwork(backbone, classes)

    def computing_in(self, precision: int | str | None) -> Self:
        follows = self.bfloat16 == "auto"
        return replace(self, bfloat16=str(precision).startswith("bf16")) if follows else self

    def classifier(self, network: Any, recipe: "Recipe") -> "Classifier":
        from gda_lightning.classifier.frozen.head_solver import HeadSolver

        return HeadSolver(network, recipe, self.penalty)

    def unused_keys(self) -> tuple[str, ...]:
        return "steps", "epochs", "optim.", "augment", "mixup", "cutmix", "finish_on_real"

    def describe(self, network: Any) -> Any:
        return network.backbone.description

    def rebuild(self, shape: tuple[int, int, int], classes: int, description: Any) -> "nn.Module":
        from gda_lightning.classifier.backbones.backbone import rebuild_backbone
        from gda_lightning.classifier.frozen.network import FrozenNetwork
        from gda_lightning.engine.hardware import cpu_has_bfloat16

        backbone = rebuild_backbone(description)
        backbone.in_bfloat16 &= cpu_has_bfloat16()
        return FrozenNetwork(backbone, classes)

    def last_layers(self, network: Any, blocks: int) -> "nn.Sequential":
        from torch import nn

        return nn.Sequential(network.head)
