from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gda_lightning.classifier.config import ModelSettings
from gda_lightning.config import FROM_FILE, key, rules

if TYPE_CHECKING:
    from torch import nn

    from gda_lightning.classifier import Classifier
    from gda_lightning.classifier.recipe import Recipe

SMALLEST_SIDE, LARGEST_SIDE = 64, 224  # These shrink an image 32 times, and most learnt at 224.
# They turn the usual values of `optim.*`, which are SGD's, into those that suit AdamW.
ADAMW_RATE, ADAMW_DECAY, ADAMW_WARMUP = 0.3, 100, 4
BATCH_SIZE, EPOCHS, FEWEST_STEPS, MOST_STEPS = 32, 10, 150, 3000


class TimmSettings(ModelSettings):
    """A pretrained network of timm's, fine-tuned."""

    built_in_names = ("timm",)
    library: str = key("timm", rules.one_of("timm"), "")
    name: str = key(FROM_FILE, rules.text, "A timm model, or its folder.", verbatim=True)
    pretrained: bool = key(FROM_FILE, rules.switch, "Start from its published weights.")
    size: int | None = key(
        FROM_FILE,
        rules.optional(rules.count(8)),
        "The side that images are scaled to. null doubles theirs, within 64 to 224.",
    )
    lr_scale: float = key(FROM_FILE, rules.positive, "The share of optim.lr that it takes.")
    recipe: str = key(
        "adamw",
        rules.one_of("adamw", "sgd"),
        "adamw trains the head first, with lower rates below. sgd trains as the ResNets do.",
        earlier="sgd",
    )

    @classmethod
    def scaled_keys(cls, m_S: int) -> Mapping[str, Any]:
        steps = min(max(FEWEST_STEPS, EPOCHS * m_S // BATCH_SIZE), MOST_STEPS)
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

        size = self.size or min(max(2 * max(shape[:2]), SMALLEST_SIDE), LARGEST_SIDE)
        return TimmNetwork(self.name, classes, self.pretrained, size, description=description)

    def classifier(self, network: Any, recipe: "Recipe") -> "Classifier":
        from gda_lightning.classifier.timm.fine_tuning import FineTuner

        lr = recipe.lr * (1.0 if self.lr_scale is FROM_FILE else self.lr_scale)
        if not self._takes_adamw:
            return super().classifier(network, replace(recipe, lr=lr))
        return FineTuner(
            network,
            recipe.classes,
            network.classifier,
            lr=ADAMW_RATE * lr,
            weight_decay=ADAMW_DECAY * recipe.weight_decay,
            warmup=min(1.0, ADAMW_WARMUP * recipe.warmup),
            compile_for=recipe.compile_for,
            class_weights=recipe.class_weights,
        )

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
    def saw_outside_data(self) -> bool:
        return self.pretrained
