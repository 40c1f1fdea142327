"""The lines that end `gda train`."""

from pathlib import Path
from typing import Any

from gda_lightning.commands.sample.summary import quality_lines, real_images
from gda_lightning.report.limit_text import describe_bound, limit_lines
from gda_lightning.report.score_text import score_lines


def _train(results: dict[str, Any]) -> list[str]:
    gap, bound = results["gap"], results["bound"]
    parts = ""
    if results["m_G"] and gap["mixed"] is not None:
        parts = f" = divergence {gap['divergence']:.3f} + mixed {gap['mixed']:.3f}"
    lines = [
        *score_lines(results),
        f"Gap          {gap['gap']:.3f} ± {gap['se']:.3f}{parts} (estimate)",
        *limit_lines(results),
        f"Theorem 3.1  {describe_bound(bound)}, mostly its {bound['dominant']} term",
    ]
    inputs = bound["inputs"].items()
    worst = [name for name, x in inputs if (x["value"], x["label"]) == (1, "guarantee")]
    if worst:
        lines[-1] += f"; {', '.join(worst)} unmeasured, so at the worst case 1"
    if stability := results["stability"]:
        lines.append(
            f"Stability    one swap changes the loss on {stability['disagreement']:.1%} of "
            f"held-out images, another seed on {stability['seed_disagreement']:.1%} (estimates)"
        )
    return lines + (quality_lines(results) if results["quality"] else [])


def summary(results: dict[str, Any], place: Path) -> list[str]:
    images = real_images(results)
    if results["m_G"]:
        images += f" and {results['m_G']:,} synthetic ones from {results['generator']}"
    if fraction := (results.get("head") or {}).get("real_fraction"):
        images += f", to which cross-validation gave {1 - fraction:.0%} of the weight"
    return [*_train(results), f"Trained on {images}: {place}"]
