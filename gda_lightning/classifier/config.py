"""What `model=` chooses from."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from gda_lightning.config.components import Component
from gda_lightning.store.files import content_digest, digest

if TYPE_CHECKING:
    from torch import nn

    from gda_lightning.classifier import Classifier
    from gda_lightning.classifier.learner import Learner
    from gda_lightning.classifier.sgd import Recipe


class ModelSettings(Component):
    """The classifier's network. A model of your own needs only `build`."""

    config_group = "model"
    takes_the_presets_width: ClassVar[bool] = False
    has_residual_blocks: ClassVar[bool] = False

    def build(self, shape: tuple[int, int, int], classes: int) -> "nn.Module":
        """Return a network from (N, C, H, W) floats in -1..1 to logits. `shape` is (H, W, C)."""
        raise NotImplementedError

    def classifier(self, network: Any, recipe: "Recipe") -> "Classifier":
        """Return the LightningModule that trains it. `recipe` has `Classifier`'s arguments."""
        from gda_lightning.classifier import Classifier

        return Classifier(network, **vars(recipe))

    def learner(self) -> "type[Learner]":
        # A run and a study know the model only through this class.
        from gda_lightning.classifier.sgd import Sgd

        return Sgd

    @classmethod
    def scaled_keys(cls, m_S: int) -> Mapping[str, Any]:
        """Return the defaults that suit this model on m_S of a user's own images."""
        return {}

    @classmethod
    def taken_from_pool(cls, size: int) -> int:
        """Return how many images of a user's pool it trains on by default."""
        return size

    def preferred_side(self) -> int | None:
        """Return the resolution to decode photographs at. None is 32, or 64 on a GPU."""
        return None

    def gains_from_bfloat16(self, shape: tuple[int, int, int]) -> bool:
        """Say whether `trainer.precision=auto` should use bfloat16 on a CPU that has it."""
        # Other people's networks may not tolerate it.
        return type(self).__module__.startswith("gda_lightning.")

    def unused_keys(self) -> tuple[str, ...]:
        """Return the prefixes of the keys that have no effect on it, of which the user is told."""
        return ()

    def fixed_keys(self) -> Mapping[str, Any]:
        # These replace the run's own values, so that keys without effect name no new run.
        return {}

    def lighter(self, resolution: int, fixed: Collection[str]) -> list[dict[str, Any]]:
        # A study that is short of time takes these ever cheaper forms of the network.
        return []

    def files_digest(self) -> str | None:
        """Return a digest of its weights if `name` is a folder, so that new ones make a new run."""
        if not (folder := Path(self.name).expanduser()).joinpath("config.json").is_file():
            return None
        return digest([content_digest(file) for file in sorted(folder.glob("*.safetensors"))])

    def describe(self, network: Any) -> Any:
        """Return JSON values that are stored with the weights, and handed to `rebuild`."""

    def rebuild(self, shape: tuple[int, int, int], classes: int, description: Any) -> "nn.Module":
        """Return the same network for stored weights, without fetching pretrained ones."""
        return self.build(shape, classes)

    def last_layers(self, network: "nn.Module", blocks: int) -> "nn.Sequential":
        """Return the layers that give the logits, whose weights a certificate draws at random."""
        from torch import nn

        return nn.Sequential(*[x for x in network.modules() if isinstance(x, nn.Linear)][-1:])

    @property
    def how_trained(self) -> str:
        """The words in which a report says how the network was fitted."""
        return "trained" if self.saw_outside_data else "trained from scratch"

    @property
    def saw_outside_data(self) -> bool:
        """Whether the network starts from weights that other images may have shaped."""
        return True
