"""The settings of `generator=gaussian`."""

from typing import TYPE_CHECKING

from gda_lightning.config import FROM_FILE, key, rules
from gda_lightning.generators.config import FittedSettings

if TYPE_CHECKING:
    from gda_lightning.generators.base import Generator


class GaussianSettings(FittedSettings):
    """A low-rank Gaussian for each class, fitted in seconds."""

    built_in_names = ("gaussian",)
    has_exact_divergence = True

    rank: int = key(FROM_FILE, rules.count(1), "Principal components kept for each class.")
    noise: float = key(
        FROM_FILE, rules.number(), "The standard deviation of added noise, for pixels in -1..1."
    )

    @classmethod
    def generator_class(cls) -> type["Generator"]:
        from gda_lightning.generators.gaussian.generator import Gaussian

        return Gaussian
