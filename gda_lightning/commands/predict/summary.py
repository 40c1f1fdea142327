"""The lines that end `gda predict`."""

from pathlib import Path
from typing import Any

from gda_lightning.errors import counted
from gda_lightning.report.score_text import detail_lines, headline


def summary(results: dict[str, Any], folder: Path) -> list[str]:
    lines = []
    if scores := results.get("scores"):
        lines = [headline(results["metric"], {"labelled": scores})]
        lines += detail_lines("Labelled", scores, results["classes"])
    if not results.get("calibrated"):
        lines.append("The probabilities are not calibrated, as the run stored no temperature.")
    return [*lines, f"Labelled {counted(results['images'], 'image')}: {folder / 'predictions.csv'}"]
