"""Formats the numbers and tables in a command's summary."""

from typing import Any

from gda_lightning.metrics.operating import SPECIFICITY
from gda_lightning.metrics.scores import METRICS

Row = dict[str, Any]


def metric(results: Row) -> str:
    """Return the name of the metric that the results were judged by."""
    return results.get("metric", "accuracy")


def title(results: Row) -> str:
    """Return that metric as messages write it."""
    if metric(results) == SPECIFICITY:
        return f"specificity (100% less the false alarms) at {100 * results['recall']:g}% recall"
    return METRICS[metric(results)].title


def points(gain: float) -> str:
    """Format a gain in percentage points, with its sign. A zero is never negative."""
    return f"{round(100 * gain, 1) + 0:+.1f}"


def percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{fraction:.0%}"


def interval(row: Row) -> str:
    """Format the confidence interval of a row's gain."""
    return f"{points(row['gain_low'])} to {points(row['gain_high'])}"


def aligned(table: list[list[str]]) -> list[str]:
    """Pad a table's columns, the first to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in table
    ]


def duration(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} hours" if seconds > 5400 else f"{seconds / 60:.1f} minutes"


def score_sentence(score: float, low: float, high: float, title: str, test: Row) -> str:
    """State a test score with its interval, which counts the groups."""
    groups = (
        f" in {test['groups']:,} groups" if (test.get("groups") or test["n"]) < test["n"] else ""
    )
    return (
        f"{score:.1%} {title} on {test['n']:,} test images{groups} (95% interval "
        f"{100 * low:.1f} to {100 * high:.1f})."
    )
