"""The keys of `model=timm`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gda_lightning.classifier.config import ModelSettings
from gda_lightning.config import FROM_FILE, key, rules

if TYPE_CHECKING:
    from torch import nn

    from gda_lightning.classifier import Classifier
    from gda_lightning.classifier.learner import Learner
    from gda_lightning.classifier.sgd import Recipe

MIN_RESOLUTION = 64  # These networks shrink an image 32 times.
MAX_RESOLUTION = 224  # Most were pretrained at this.
BATCH_SIZE = 32
EPOCHS = 10
MIN_STEPS = 150
MAX_STEPS = 3000


class TimmSettings(ModelSettings):
    """A pretrained network of timm's, fine-tuned."""

    built_in_names = ("timm",)
    library: str = key("timm", rules.one_of("timm"), "")
    name: str = key(FROM_FILE, rules.text, "A timm model, or its folder.", verbatim=True)
    pretrained: bool = key(FROM_FILE, rules.switch, "Start from its published weights.")
    size: int | None = key(
        FROM_FILE,
        rules.optional(rules.count(8)),
        "Its input resolution. null is twice the images', within 64 to 224.",
    )
    lr_scale: float = key(FROM_FILE, rules.positive, "A factor on optim.lr.")
    recipe: str = key(
        "adamw",
        rules.one_of("adamw", "sgd"),
        "adamw trains the head first, and earlier layers more slowly. sgd trains as a ResNet does.",
    )

    @classmethod
    def scaled_keys(cls, m_S: int) -> Mapping[str, Any]:
        steps = min(max(MIN_STEPS, EPOCHS * m_S // BATCH_SIZE), MAX_STEPS)
        return {
            "steps": steps,
            "batch_size": BATCH_SIZE,
            "mG": min(3 * m_S, steps * BATCH_SIZE // 2),
        }

    def preferred_side(self) -> int:
        from gda_lightning.classifier.backbones.architectures import describe

        return self.size or describe(self.name).side

    def build(
        self, shape: tuple[int, int, int], classes: int, description: Any = None
    ) -> "nn.Module":
        from gda_lightning.classifier.timm.network import TimmNetwork

        size = self.size or min(max(2 * max(shape[:2]), MIN_RESOLUTION), MAX_RESOLUTION)
        return TimmNetwork(self.name, classes, self.pretrained, size, description=description)

    @property
    def lr_factor(self) -> float:
        return 1.0 if self.lr_scale is FROM_FILE else self.lr_scale

    def classifier(self, network: Any, recipe: "Recipe") -> "Classifier":
        return super().classifier(network, replace(recipe, lr=recipe.lr * self.lr_factor))

    def learner(self) -> "type[Learner]":
        from gda_lightning.classifier.timm.fine_tuning import FineTuning

        return FineTuning if self._takes_adamw else super().learner()

    @property
    def _takes_adamw(self) -> bool:
        return self.pretrained and self.recipe == "adamw"

    def unused_keys(self) -> tuple[str, ...]:
        return ("optim.momentum", "optim.cycles", "optim.per_epoch") if self._takes_adamw else ()

    def describe(self, network: Any) -> Any:
        return network.description

    def rebuild(self, shape: tuple[int, int, int], classes: int, description: Any) -> "nn.Module":
        return replace(self, pretrained=False).build(shape, classes, description)

    def last_layers(self, network: Any, blocks: int) -> "nn.Sequential":
        from torch import nn

        return nn.Sequential(network.classifier)

    @property
    def how_trained(self) -> str:
        return "fine-tuned" if self.pretrained else super().how_trained

    @property
    def saw_outside_data(self) -> bool:
        return self.pretrained
