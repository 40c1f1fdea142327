"""Puts an operating point into words."""

import math
from typing import Any

from gda_lightning.errors import counted

Row = dict[str, Any]


def _rate(rate: Row) -> str:
    return f"{rate['value']:.1%} (95% interval {100 * rate['low']:.1f} to {100 * rate['high']:.1f})"


def rates_sentence(negative: str, rates: Row, split: str) -> str:
    """State the false alarms and the recall on one set of images."""
    parts = []
    if alarms := rates["false_alarms"]:
        parts.append(
            f"{_rate(alarms)} false alarms on {alarms['n']:,} {split} images of '{negative}'"
        )
    if recall := rates["recall"]:
        parts.append(f"a recall of {_rate(recall)} on {recall['n']:,} of the other classes")
    return ", at ".join(parts) + "."


def recall_is_unproven(point: Row) -> bool:
    return point["recall_limit"] is not None and point["recall_limit"] < point["recall"]


def promise_sentence(point: Row) -> str:
    """Say how sure the recall is."""
    if point["recall_limit"] is None:
        return f"The threshold of {point['threshold']:.3g} was given to this run."
    limit = math.floor(1000 * point["recall_limit"]) / 1000
    sentence = (
        f"With {100 * point['confidence']:g}% confidence the recall is at least {limit:.1%} "
        f"({point['label']}), from {counted(point['groups'], 'group')} of the other classes among "
        f"the {point['chosen_on']} images."
    )
    if recall_is_unproven(point):
        sentence += (
            f" The threshold catches them all, but showing {100 * point['recall']:g}% takes at "
            f"least {point['groups_needed']:,} groups."
        )
    return sentence


def headline(point: Row) -> str:
    """State the test images' false alarms, and the recall that they pay for."""
    return f"{rates_sentence(point['negative'], point['test'], 'test')} {promise_sentence(point)}"


def operating_sentences(point: Row | None) -> list[str]:
    if not point:
        return []
    rule = (
        f"An image passes as '{point['negative']}' only if the other classes together have a "
        f"probability below {point['threshold']:.3g}."
    )
    return [rule, f"That gives {rates_sentence(point['negative'], point['test'], 'test')}"]
