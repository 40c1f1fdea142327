from gda_lightning.config import FROM_FILE, key, rules
from gda_lightning.generators.config import Neural


class CDCGANSettings(Neural):
    """The GDA paper's conditional DCGAN."""

    built_in_names = ("cdcgan",)
    width: int = key(FROM_FILE, rules.count(4, multiple=4), "Channels of the outermost layers.")
    latent: int = key(FROM_FILE, rules.count(1), "The latent's length.")
    ema: bool = key(FROM_FILE, rules.switch, "Sample from averaged weights, unlike the paper.")
