"""The lines that end `gda certify`."""

from pathlib import Path
from typing import Any

from gda_lightning.commands.certify.report import certificate_lines


def summary(results: dict[str, Any], place: Path) -> list[str]:
    data = "your images" if results["data"] == "files" else results["data"]
    return [
        *certificate_lines(results),
        f"Certified on {data} by route={results['route']}: {place}",
    ]
