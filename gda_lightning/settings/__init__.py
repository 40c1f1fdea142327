"""From what the user typed to a checked, plain dictionary. Nothing here imports torch."""

from typing import Any

Config = dict[str, Any]
