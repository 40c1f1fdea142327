"""The lines that end `gda export`."""

from pathlib import Path
from typing import Any


def summary(results: dict[str, Any], place: Path) -> list[str]:
    channels, span = results["preparation"]["shape"][2], results["preparation"]["range"]
    lines = [
        f"It takes uint8 images (N, H, W, {channels}) of any size, and gives the probabilities of "
        f"{len(results['classes'])} classes, whose names are in its metadata."
    ]
    if span:
        lines.append(f"Scale deep images first, so that {span[0]:g} is 0 and {span[1]:g} is 255.")
    return [*lines, f"Exported: {place / 'model.onnx'}"]
