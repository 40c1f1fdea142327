"""The lines that end `gda certify`."""

from pathlib import Path
from typing import Any

from gda_lightning.commands.certify.report import certificate_lines


def summary(results: dict[str, Any], place: Path) -> list[str]:
    return [
        *certificate_lines(results),
        f"Finished {results['data']} (route {results['route']}): {place}",
    ]
