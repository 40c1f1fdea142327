"""The lines that end `gda export`."""

from pathlib import Path
from typing import Any


def summary(results: dict[str, Any], folder: Path) -> list[str]:
    preparation = results["preparation"]
    height, width, channels = preparation["shape"]
    takes = f"uint8 images (N, H, W, {channels}) of any size"
    if results.get("plain"):
        takes = f"one image as floats in 0..255, (1, {channels}, {height}, {width})"
    outputs = results.get("outputs", ["probabilities"])
    lines = [
        f"It takes {takes}, and gives {', '.join(outputs)}. The names of the "
        f"{len(results['classes'])} classes are in its metadata, and in results.json."
    ]
    if results.get("decision_weights") and "label" not in outputs:
        lines.append(
            "To predict as the run did, multiply the probabilities by the metadata's "
            "decision_weights before taking the largest."
        )
    if preparation.get("bands"):
        lines.append(f"Its channels are the bands {preparation['bands']} of your files.")
    if preparation.get("mixed_bit_depths"):
        lines.append("Scale images of fewer than 16 bits, such as 12, to 0..65535 first.")
    if preparation["range"]:
        black, white = preparation["range"]
        lines.append(f"Scale deep images, so that {black:g} is 0 and {white:g} is 255.")
    return [*lines, f"Exported: {folder / 'model.onnx'}"]
