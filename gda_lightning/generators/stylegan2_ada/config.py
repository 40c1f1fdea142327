"""The settings of `generator=stylegan2_ada`."""

from typing import TYPE_CHECKING, ClassVar

from gda_lightning.config import FROM_FILE, Settings, key, rules
from gda_lightning.generators.config import NeuralSettings

if TYPE_CHECKING:
    from gda_lightning.generators.base import Generator


class Sampling(Settings):
    truncation: float = key(
        FROM_FILE, rules.number(), "The truncation psi. Below 1, it trades diversity for fidelity."
    )


class StyleGAN2ADASettings(NeuralSettings):
    """StyleGAN2 with adaptive discriminator augmentation (Karras et al. 2020)."""

    built_in_names = ("stylegan2_ada",)
    released: ClassVar = {"released": ("cifar10", None)}
    default_sources: ClassVar = {"cifar10": "released"}

    source: str = key(
        FROM_FILE,
        rules.text,
        "train, a file or released. auto is released on cifar10.",
        verbatim=True,
    )
    latent: int = key(FROM_FILE, rules.count(1), "The dimension of z.")
    style: int = key(FROM_FILE, rules.count(1), "The dimension of w.")
    mapping_layers: int = key(FROM_FILE, rules.count(1), "Layers in the mapping network.")
    discriminator_mapping_layers: int = key(
        FROM_FILE, rules.count(), "Layers in the discriminator's label embedding."
    )
    spread_within_class: bool = key(
        FROM_FILE,
        rules.switch,
        "Take the minibatch standard deviation within classes, against mode collapse.",
    )
    channel_base: int = key(
        FROM_FILE, rules.count(1), "A layer's channels are this number divided by its resolution."
    )
    channel_max: int = key(FROM_FILE, rules.count(1), "The most channels in a layer.")
    clamp: float | None = key(
        FROM_FILE, rules.optional(rules.positive), "Activations are clamped to this magnitude."
    )
    r1: float = key(FROM_FILE, rules.number(), "The weight of the R1 gradient penalty.")
    ada_target: float = key(FROM_FILE, rules.share, "The target for ADA's overfitting heuristic.")
    ada_images: int = key(
        FROM_FILE, rules.count(1), "Images over which ADA's probability can rise from 0 to 1."
    )
    ada_limit: float = key(FROM_FILE, rules.share, "The cap on ADA's probability.")
    sampling: Sampling

    @classmethod
    def generator_class(cls) -> type["Generator"]:
        from gda_lightning.generators.stylegan2_ada.generator import StyleGAN2ADA

        return StyleGAN2ADA
