"""How a study's figures are written."""

from typing import Any

from gda_lightning.metrics.scores import METRICS

Row = dict[str, Any]


def metric(results: Row) -> str:
    return results.get("metric", "accuracy")


def title(results: Row) -> str:
    return METRICS[metric(results)].title


def points(gain: float) -> str:
    return f"{round(100 * gain, 1) + 0:+.1f}"


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def interval(row: Row) -> str:
    return f"{points(row['gain_low'])} to {points(row['gain_high'])}"


def aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in table
    ]


def duration(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} hours" if seconds > 5400 else f"{seconds / 60:.1f} minutes"
