"""How a key is declared and checked. The keys themselves stand beside what they configure."""

from gda_lightning.config import rules
from gda_lightning.config.keys import FROM_FILE, Settings, key

__all__ = ["FROM_FILE", "Settings", "key", "rules"]
