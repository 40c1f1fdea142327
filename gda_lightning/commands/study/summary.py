"""The lines that end a study, and a grid's findings in words."""

from pathlib import Path
from typing import Any

from gda_lightning.commands.study import answer as study_answer
from gda_lightning.report.words import aligned, duration, interval, metric, points, title

Row = dict[str, Any]


def with_spread(row: Row, key: str) -> str:
    spread = row[f"{key}_sd"]
    return f"{100 * row[key]:.1f}" + ("" if spread is None else f" ± {100 * spread:.1f}")


def recipe(results: Row, row: Row) -> str:
    """The model, the augmentation and any other keys, as far as the study varies them."""
    varies = {name for name in ("model", "augment") if len({x[name] for x in results["arms"]}) > 1}
    words = [row["model"]] if "model" in varies else []
    words += [f"augment={row['augment']}"] if "augment" in varies else []
    return ", ".join(words + [f"{name}={x}" for name, x in row.get("overrides", {}).items()])


def baseline_of(results: Row, row: Row) -> list[Row]:
    """The real-only arm that it is compared with, if that finished: the one most like it."""
    mine = row.get("overrides", {}).items()
    alike = [
        x
        for x in results["arms"]
        if (x["m_G"], x["model"], x["augment"]) == (0, row["model"], row["augment"])
        and x.get("overrides", {}).items() <= mine
    ]
    return sorted(alike, key=lambda x: len(x.get("overrides", ())))[-1:]


def arm_name(results: Row, row: Row) -> str:
    name = f"{row['m_G']:,} from {row['generator']}" if row["m_G"] else "real only"
    return f"{name} ({varied})" if (varied := recipe(results, row)) else name


def budget(results: Row) -> str:
    seeds = f"{results['study']['seeds']} seed(s)"
    if results["study"]["budget"] == "epochs":
        return f"equal epochs as in the paper, so more steps for a larger m_G; {seeds}"
    if (budgets := {cell["steps"] for cell in results["cells"]}) <= {0}:
        return seeds
    steps = f" ({budgets.pop():,})" if len(budgets) == 1 else " within each comparison"
    return f"equal steps{steps}, {seeds}"


def arm_table(results: Row) -> list[list[str]]:
    """With its header. Test accuracy is left out wherever it could steer a choice."""
    split = "validation" if results["study"]["verdict"] else "test"
    table = [["Arm", "Steps", f"{split.title()} % ± sd", "Validation gain", "Interval"]]
    for row in results["arms"]:
        compared = row["gain"] is not None
        table.append(
            [
                arm_name(results, row),
                f"{row['steps']:,}",
                with_spread(row, f"{split}_{metric(results)}"),
                points(row["gain"]) if compared else "",
                interval(row) if compared and row["seeds"] > 1 else "",
            ]
        )
    return table


def _dry_run(results: Row) -> list[str]:
    table = [["Cell", "Steps", "State"]] + [
        [cell["run"], f"{cell['steps']:,}", "finished" if cell["finished"] else "to run"]
        for cell in results["cells"]
    ]
    note = []
    if results["protocol"] == "tuned":
        note = ["The scores will steer the search. This is its course if synthetic data wins."]
    seconds = results["estimated_seconds"]
    if seconds is None:
        note += ["The cells run on GPUs, so only a dry run on a GPU node can time them."]
    time = "an unknown time" if seconds is None else duration(seconds)
    return [
        *aligned(table),
        *study_answer.left_out_lines(results),
        *note,
        f"{len(results['cells'])} cells. Estimate: {time} on "
        f"{results['workers']} worker(s), and {results['estimated_bytes'] / 1e6:,.0f} MB of disk.",
    ]


def summary(results: Row, place: Path) -> list[str]:
    if results.get("dry_run"):
        return _dry_run(results)
    if results["study"]["protocol"] == "tuned":
        lines = study_answer.evidence_lines(results) + study_answer.left_out_lines(results)
    else:
        lines = [f"{results['data']}, {results['m_S']:,} real images, {budget(results)}"]
        lines += [f"Judged by {title(results)}."] if metric(results) != "accuracy" else []
        lines += aligned(arm_table(results))
    lines += [f"Warning: {warning}" for warning in results["warnings"]]
    lines += [f"Failed: {cell['run']}: {cell['error']}" for cell in results["failed"]]
    if results["test_halved"]:
        lines.append("Half of the test set stands in for validation; the other half reports.")
    if results["recommendation"]:
        lines.append(f"To train it: {results['recommendation']['command']}")
    lines += ["", *study_answer.answer_lines(results)]
    return [*lines, f"Report: {place}/report.html"]
