from gda_lightning.config import FROM_FILE, key, rules
from gda_lightning.generators.config import Fitted


class GaussianSettings(Fitted):
    """A low-rank Gaussian for each class, fitted in seconds."""

    built_in_names = ("gaussian",)
    has_exact_divergence = True
    rank: int = key(FROM_FILE, rules.count(1), "Principal axes kept for each class.")
    noise: float = key(FROM_FILE, rules.number(), "White noise on top, for pixels in -1..1.")
