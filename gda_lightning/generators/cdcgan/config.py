"""The settings of `generator=cdcgan`."""

from typing import TYPE_CHECKING

from gda_lightning.config import FROM_FILE, key, rules
from gda_lightning.generators.config import NeuralSettings

if TYPE_CHECKING:
    from gda_lightning.generators.base import Generator


class CDCGANSettings(NeuralSettings):
    """The GDA paper's conditional DCGAN."""

    built_in_names = ("cdcgan",)

    width: int = key(FROM_FILE, rules.count(4, multiple=4), "Channels at the highest resolution.")
    latent: int = key(FROM_FILE, rules.count(1), "The dimension of the latent vector.")
    ema: bool = key(
        FROM_FILE, rules.switch, "Sample from a moving average of the weights, unlike the paper."
    )

    @classmethod
    def generator_class(cls) -> type["Generator"]:
        from gda_lightning.generators.cdcgan.generator import CDCGAN

        return CDCGAN
