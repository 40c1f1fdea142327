"""The lines that end `gda sample`."""

from pathlib import Path
from typing import Any


def quality_lines(results: dict[str, Any]) -> list[str]:
    quality = results["quality"]
    figures = [
        f"{name} {quality[key]:{style}}"
        for key, name, style in (
            ("kid", "KID", ".3f"),
            ("precision", "precision", ".2f"),
            ("recall", "recall", ".2f"),
            ("tv_lower", "TV at least", ".2f"),
            ("copy_rate", "copies", ".0%"),
        )
        if quality[key] is not None
    ]
    origin = ", model-labelled" if results["provenance"]["model_labelled"] else ""
    if results["provenance"].get("saw_outside_data"):
        origin += "; the generator saw outside data"
    return [f"Samples      {', '.join(figures)} ({quality['features']} features{origin})"]


def real_images(results: dict[str, Any]) -> str:
    source = "" if results["data"] == "files" else f" from {results['data']}"
    return f"{results['m_S']:,} real images{source}"


def summary(results: dict[str, Any], place: Path) -> list[str]:
    sampled = f"{results['m_G']:,} images from {results['generator']}"
    return [*quality_lines(results), f"Sampled {sampled}, beside {real_images(results)}: {place}"]
