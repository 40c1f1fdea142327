"""Puts a classifier's scores into words."""

from collections.abc import Mapping, Sequence
from typing import Any

from gda_lightning.metrics.scores import METRICS
from gda_lightning.report.words import aligned

Row = Mapping[str, Any]
MAX_CLASSES_SHOWN = 12
MAX_NAME_LENGTH = 24


def _percent(fraction: float | None) -> str:
    return "undefined" if fraction is None else f"{fraction:.1%}"


def headline(metric: str, splits: Mapping[str, Row]) -> str:
    """Give one metric on each split that has images, in one line."""
    title = METRICS[metric].title
    parts = [f"{name} {_percent(x[metric])} of {x['n']:,}" for name, x in splits.items() if x["n"]]
    return f"{title[0].upper() + title[1:]:<12} {', '.join(parts)}"


def detail_lines(split: str, scores: Row, classes: Sequence[str]) -> list[str]:
    """Give every metric and the confusion matrix, or for many classes the worst recalls."""
    metrics = (f"{x.title} {_percent(scores.get(name))}" for name, x in METRICS.items())
    lines = [f"{split:<12} {', '.join(metrics)}"]
    names = [" ".join(name.split())[:MAX_NAME_LENGTH] for name in classes]
    if len(classes) > MAX_CLASSES_SHOWN:
        known = sorted(
            (x, name) for x, name in zip(scores["recall"], names, strict=True) if x is not None
        )
        worst = ", ".join(f"{name} {recall:.0%}" for recall, name in known[:5])
        return [*lines, f"Worst recall {worst}; confusion.png has the rest"]
    counts = {(true, predicted): count for true, predicted, count in scores["confusion"]}
    table = [["  true \\ predicted", *map(str, range(len(classes))), "recall"]]
    for true, (name, recall) in enumerate(zip(names, scores["recall"], strict=True)):
        cells = (str(counts.get((true, predicted), ".")) for predicted in range(len(classes)))
        heading = f"  {true}" if name == str(true) else f"  {true} {name}"
        table.append([heading, *cells, "" if recall is None else f"{recall:.0%}"])
    return lines + aligned(table)


def score_lines(results: Row) -> list[str]:
    """Describe the scores in the results of `gda train`."""
    budget = f"{results['steps']:,} steps"
    if results.get("head"):
        budget = f"head solved at penalty {results['head']['penalty']:.2g}"
    if results.get("balance", "none") != "none":
        budget += f", balance={results['balance']}"
    splits = {name: results[name] for name in ("test", "validation")}
    first = (
        f"{headline(results.get('metric', 'accuracy'), splits)} ({budget}, seed {results['seed']})"
    )
    if "confusion" not in results["test"]:  # A stored run may have accuracies alone.
        return [first]
    return [*detail_lines("Test", results["test"], results["classes"]), first]
