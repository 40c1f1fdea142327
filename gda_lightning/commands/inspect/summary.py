"""The lines that end `gda inspect`."""

from pathlib import Path
from typing import Any

from gda_lightning.commands.inspect.report import inspection_lines


def summary(results: dict[str, Any], place: Path) -> list[str]:
    return [*inspection_lines(results), f"As the network will see them: {place / 'classes.png'}"]
