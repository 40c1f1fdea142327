"""What `model=` chooses from."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from gda_lightning.config.components import Component
from gda_lightning.store.files import content_digest, digest

if TYPE_CHECKING:
    from torch import nn

    from gda_lightning.classifier import Classifier
    from gda_lightning.classifier.recipe import Recipe


class ModelSettings(Component):
    """The classifier's network."""

    config_group = "model"
    takes_the_presets_width: ClassVar[bool] = False
    has_residual_blocks: ClassVar[bool] = False
    is_solved_at_once: ClassVar[bool] = False
    """Whether it takes no steps, and costs one pass through the network for each image."""

    suits_first_defaults: ClassVar[bool] = True
    """False if it needs more than the small, cropped images that release 0.1 read."""

    @classmethod
    def scaled_keys(cls, m_S: int) -> Mapping[str, Any]:
        """Its changes to the preset that is scaled to a user's images."""
        return {}

    def preferred_side(self) -> int | None:
        """The side at which photographs are decoded for it. None is the usual small one."""
        return None

    def build(self, shape: tuple[int, int, int], classes: int) -> "nn.Module":
        """From (N, C, H, W) floats in -1..1 to logits, for images of `shape` (H, W, C)."""
        raise NotImplementedError

    def gains_from_bfloat16(self, shape: tuple[int, int, int]) -> bool:
        """Whether `trainer.precision=auto` takes it on a CPU that has it."""
        return type(self).__module__.startswith("gda_lightning.")  # Others may not tolerate it.

    def computing_in(self, precision: int | str | None) -> Self:
        """A copy for a run that began in this precision, for a model that must be told."""
        return self

    def classifier(self, network: Any, recipe: "Recipe") -> "Classifier":
        """The LightningModule that trains it."""
        from gda_lightning.classifier import Classifier

        return Classifier(network, **recipe.for_sgd())

    def unused_keys(self) -> tuple[str, ...]:
        """The starts of the keys that have no effect on it, of which the user is told."""
        return ()

    def files_digest(self) -> str | None:
        """Of its folder, if its name is one, so that other weights make another run."""
        if not (folder := Path(self.name).expanduser()).joinpath("config.json").is_file():
            return None
        return digest([content_digest(file) for file in sorted(folder.glob("*.safetensors"))])

    def describe(self, network: Any) -> Any:
        """JSON that is stored with the weights, for `rebuild`."""

    def rebuild(self, shape: tuple[int, int, int], classes: int, description: Any) -> "nn.Module":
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
