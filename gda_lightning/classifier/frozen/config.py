"""The keys of `model=frozen`."""

import copy
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gda_lightning.classifier.config import ModelSettings
from gda_lightning.config import FROM_FILE, key, rules
from gda_lightning.datamodules.config import NoAugment
from gda_lightning.store.files import file_stamp

if TYPE_CHECKING:
    from torch import nn

    from gda_lightning.classifier.backbones.backbone import Backbone
    from gda_lightning.classifier.learner import Learner

MAX_USUAL_SYNTHETIC = 2000  # Each costs a pass through the backbone.


@lru_cache(1)
def _backbone(name: str, resolution: int | None, _stamps: tuple[object, ...]) -> "Backbone":
    """Load a backbone once for all of a study's trials, unless a file in its folder changes."""
    from gda_lightning.classifier.backbones.backbone import load_backbone

    backbone = load_backbone(name, resolution)
    _ = backbone.weights_digest  # Every copy then has it.
    return backbone


class FrozenSettings(ModelSettings):
    """A pretrained backbone, frozen, under a linear head. Steps and augmentation do not apply."""

    built_in_names = ("frozen",)
    library: str = key(FROM_FILE, rules.one_of("frozen"), "")
    name: str = key(
        FROM_FILE, rules.text, "A timm or transformers model, or its folder.", verbatim=True
    )
    size: int | None = key(
        None, rules.optional(rules.count(8)), "Its input resolution. null is that of pretraining."
    )
    penalty: float | None = key(
        None, rules.optional(rules.positive), "The head's L2 penalty. null cross-validates it."
    )
    views: int = key(
        0, rules.count(), "Add this many mirrored, shifted and relit views of the real images."
    )
    bfloat16: bool | str = key(
        "auto", rules.switch_or_auto, "Quicker and less exact features. auto follows the run."
    )

    int8_samples: bool = key(
        True, rules.switch, "On an x86 CPU, compute the synthetic images' features in 8 bits."
    )

    @classmethod
    def scaled_keys(cls, m_S: int) -> Mapping[str, Any]:
        return {"mG": min(m_S, MAX_USUAL_SYNTHETIC)}

    @classmethod
    def taken_from_pool(cls, size: int) -> int:
        return min(size, MAX_USUAL_SYNTHETIC)

    @property
    def how_trained(self) -> str:
        return "frozen, under a linear head"

    def preferred_side(self) -> int:
        from gda_lightning.classifier.backbones.architectures import describe

        return self.size or describe(self.name).side

    def build(self, shape: tuple[int, int, int], classes: int) -> "nn.Module":
        from gda_lightning.classifier.frozen.network import FrozenNetwork

        stamps = tuple(map(file_stamp, sorted(Path(self.name).expanduser().glob("*.*"))))
        backbone = copy.copy(_backbone(self.name, self.size, stamps))  # The weights stay shared.
        backbone.in_bfloat16 = self.bfloat16 is True
        return FrozenNetwork(backbone, classes)

    def learner(self) -> "type[Learner]":
        from gda_lightning.classifier.frozen.learner import FrozenHead

        return FrozenHead

    def fixed_keys(self) -> Mapping[str, Any]:
        return {
            "steps": None,
            "epochs": None,
            "finish_on_real": 0.0,
            "augment": NoAugment(name="none"),
            "augment_synthetic": True,
            "mixup": 0.0,
            "cutmix": 0.0,
        }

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
