from typing import ClassVar

from gda_lightning.config import FROM_FILE, Settings, key
from gda_lightning.config.rules import count, number, optional, positive, share, switch, text
from gda_lightning.generators.config import Neural


class Sampling(Settings):
    truncation: float = key(FROM_FILE, number(), "Below 1, trade variety for typical images.")


class StyleGAN2ADASettings(Neural):
    """StyleGAN2 with adaptive discriminator augmentation (Karras et al. 2020)."""

    built_in_names = ("stylegan2_ada",)
    released: ClassVar = {"released": ("cifar10", None)}
    papers_source: ClassVar = {"cifar10": "released"}
    source: str = key(
        FROM_FILE, text, "train, a file, or released, which auto is on cifar10.", verbatim=True
    )
    latent: int = key(FROM_FILE, count(1), "The length of z.")
    style: int = key(FROM_FILE, count(1), "The length of w.")
    mapping_layers: int = key(FROM_FILE, count(1), "Layers from z to w.")
    discriminator_mapping_layers: int = key(FROM_FILE, count(), "Layers that embed the label.")
    spread_within_class: bool = key(
        FROM_FILE, switch, "Measure the batch's deviation within classes, against collapse."
    )
    channel_base: int = key(FROM_FILE, count(1), "A layer has this many channels over its side.")
    channel_max: int = key(FROM_FILE, count(1), "The most channels in a layer.")
    clamp: float | None = key(FROM_FILE, optional(positive), "The limit on activations.")
    r1: float = key(FROM_FILE, number(), "The weight of the gradient penalty.")
    ada_target: float = key(FROM_FILE, share, "The discriminator's overfitting to aim for.")
    ada_images: int = key(FROM_FILE, count(1), "Images over which ADA can rise from 0 to 1.")
    ada_limit: float = key(FROM_FILE, share, "The cap on ADA's probability.")
    sampling: Sampling
