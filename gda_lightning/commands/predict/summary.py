"""The lines that end `gda predict`."""

from pathlib import Path
from typing import Any

from gda_lightning.errors import counted
from gda_lightning.report.operating_text import rates_sentence
from gda_lightning.report.score_text import detail_lines, headline


def summary(results: dict[str, Any], folder: Path) -> list[str]:
    lines = []
    if scores := results.get("scores"):
        lines = [headline(results["metric"], {"labelled": scores})]
        lines += detail_lines("Labelled", scores, results["classes"])
    if not results.get("calibrated"):
        lines.append("The probabilities are not calibrated, as the run stored no temperature.")
    if point := results.get("operating"):
        lines.append(f"'{point['negative']}' passes below a threshold of {point['threshold']:.3g}.")
        if scores:
            lines.append(rates_sentence(point["negative"], point["labelled"], "labelled"))
    if (count := results.get("unfamiliar")) is None:
        lines.append(
            "This run stored nothing to flag unfamiliar images by. Train it again for that."
        )
    elif count:
        strange = counted(count, "image is", "images are")
        lines.append(
            f"{strange} unfamiliar ({count / results['images']:.0%}). Trust no label there."
        )
    return [*lines, f"Labelled {counted(results['images'], 'image')}: {folder / 'predictions.csv'}"]
