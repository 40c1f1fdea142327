"""Puts a run's limits into words, each with its label and the reasons for that label."""

import math
from typing import Any

from gda_lightning.errors import counted
from gda_lightning.theory.results import caveat

UNCHECKED = "an earlier release stored it, which did not check what a guarantee needs"


def describe_bound(bound: dict[str, Any]) -> str:
    """Format a stored bound with its label."""
    return f"{bound['total']:.3g} {caveat(bound['label'], bound['vacuous'])}"


def rounded_up(limit: float) -> float:
    """Round an upper limit up to three decimals, so that it stays true."""
    return math.ceil(1000 * limit) / 1000


def label_lines(evidence: dict[str, Any] | None, key: str, scope: str = "") -> list[str]:
    """Say why a limit is no guarantee, or what it rests on. `key` takes a declaration."""
    if evidence is None:
        return [f"No guarantee: {UNCHECKED}."]
    reasons = "; ".join(evidence["reasons"])
    lines = [f"No guarantee{scope}: {reasons}."] if reasons else []
    if evidence["discounted"]:
        lines.append(
            f"It counts {counted(evidence['discounted'], 'image')} fewer, for near copies."
        )
    if evidence["declaration"]:
        lines.append(f"It rests on your declaration: {evidence['declaration']}")
    elif evidence["unknown_origins"]:
        lines.append(f"If you know that they were not seen, say why: {key}=\"'our own camera'\"")
    return lines


def limit_lines(results: dict[str, Any]) -> list[str]:
    """Describe the limits in the results of `gda train`. The first line can stand alone."""
    gap = results.get("gap_limit")
    if not gap:
        old = results["error_limit"]
        return [f"True error   at most {old['total']:.3f} (estimate): {UNCHECKED}"] if old else []
    images = results["errors"]["heldout_real"]["n"]
    source = f"{images:,} {results['heldout_split']} images"
    worth = results["independent_images"]
    if worth < images:
        source += f", whose groups make them worth {worth:.3g}"
    error, balanced = gap["total"] - gap["terms"]["train"], results["balanced_error_limit"]
    scope = "" if balanced["label"] == gap["label"] else " for the gap and the error"
    return [
        f"Gap limit    {rounded_up(gap['value']):.3f} {caveat(gap['label'], gap['vacuous'])} with "
        f"{100 * gap['confidence']:g}% confidence, from {source}",
        f"True error   at most {min(1, rounded_up(error)):.1%} ({gap['label']}) in their class "
        f"proportions; balanced accuracy at least {max(0, 1 - rounded_up(balanced['value'])):.1%} "
        f"({balanced['label']})",
        *(f"{'':13}{line}" for line in label_lines(results["evidence"], "monitor.declare", scope)),
    ]
