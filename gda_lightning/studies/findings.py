"""A study's results.json, from its cells' outcomes."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gda_lightning.studies.intervals import PairedGain
from gda_lightning.studies.outcomes import Outcome, correctness
from gda_lightning.studies.plan import Arm, Cell, Plan, command
from gda_lightning.studies.verdict import Verdict, accuracy, best_first, differences, judge

REPORTED_TAIL = 0.025  # The test gain and the per-class gains have two-sided 95% intervals.
NO_GAIN = {"gain": 0.0, "gain_low": 0.0, "gain_high": 0.0}


def cell_name(cell: Cell) -> dict[str, Any]:
    folder = Path(*cell.folder.parts[-2:]).as_posix()
    return {**cell.arm._asdict(), "seed": cell.seed, "run": folder}


def cell_row(outcome: Outcome) -> dict[str, Any]:
    results = outcome.results
    return {
        **cell_name(outcome.cell),
        "steps": results["steps"],
        **{f"{split}_accuracy": float(right.mean()) for split, right in outcome.right.items()},
        **{part: results["gap"][part] for part in ("gap", "divergence", "mixed")},
        **{f"bound_{key}": results["bound"][key] for key in ("total", "label", "vacuous")},
        "copy_rate": results["quality"] and results["quality"]["copy_rate"],
        "seconds": round(sum(results["seconds"].values()), 2),
    }


def _arm_row(arm: Arm, rows: Sequence[dict[str, Any]], verdict: Verdict | None) -> dict[str, Any]:
    mine = [row for row in rows if tuple(row[key] for key in Arm._fields) == arm]
    found = {**arm._asdict(), "seeds": len(mine), "steps": mine[0]["steps"], "run": mine[0]["run"]}
    for key in ("validation_accuracy", "test_accuracy"):
        values = [row[key] for row in mine]
        found[key] = float(np.mean(values))
        found[f"{key}_sd"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
    for key in ("gap", "divergence", "mixed", "bound_total", "copy_rate"):
        values = [row[key] for row in mine]
        found[key] = None if None in values else float(np.mean(values))
    found["bound_label"] = mine[0]["bound_label"]
    found["bound_vacuous"] = found["bound_total"] >= 1
    if verdict and arm in verdict.gains:
        return found | verdict.gains[arm].interval(verdict.tail)
    return found | dict.fromkeys(NO_GAIN)


def _recommendation(plan: Plan, verdict: Verdict, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    arm, tested = verdict.choice, correctness(outcomes, "test")
    cell = next(outcome.cell for outcome in outcomes if outcome.cell.arm == arm)
    shown = {key: x for key, x in cell.keys.items() if not key.startswith(("monitor.", "wandb."))}
    gain = PairedGain.of(differences(tested, arm)).interval(REPORTED_TAIL) if arm.m_G else NO_GAIN
    return {
        **arm._asdict(),
        **gain,
        "test_accuracy": accuracy(tested, arm),
        "baseline_test_accuracy": accuracy(tested, arm.baseline),
        "run": cell_name(cell)["run"],
        "command": command("train", shown, plan.config["config_dir"]),
    }


def _per_class(arm: Arm, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    table = differences(correctness(outcomes, "validation"), arm)
    labels, rows = outcomes[0].labels["validation"], []
    for label, name in enumerate(outcomes[0].results["classes"]):
        if (members := labels == label).any():
            gain = PairedGain.of(table[:, members])
            rows.append({"class": name, "n": gain.images, **gain.interval(REPORTED_TAIL)})
    return {**arm._asdict(), "rows": rows}


def _cell_warnings(outcomes: Sequence[Outcome]) -> list[str]:
    """One for each generator and kind, however the numbers in it differ from cell to cell."""
    counts: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], str] = {}
    for outcome in outcomes:
        for warning in outcome.results["warnings"]:
            kind = outcome.cell.arm.generator, re.sub(r"[\d,.]+|\[.*\]", "", warning)
            counts[kind] += 1
            examples.setdefault(kind, warning)
    return [
        f"{'real-only' if kind[0] == 'none' else kind[0]}, in {counts[kind]} cell(s): {warning}"
        for kind, warning in examples.items()
    ]


def _design_warnings(plan: Plan, verdict: Verdict, outcomes: Sequence[Outcome]) -> list[str]:
    right, found = correctness(outcomes, "validation"), []
    if not plan.equal_steps:
        found.append("at equal epochs a larger m_G also gets more steps, which flatters it.")
    if plan.study["verdict"] and min(gain.seeds for gain in verdict.gains.values()) < 2:
        found.append("one seed cannot show the noise between seeds. Use study.seeds=5.")
    rival = next(arm for arm in best_first(right) if not arm.m_G)
    if plan.study["verdict"] and accuracy(right, rival) > accuracy(right, verdict.choice):
        found.append(
            f"real-only training with model={rival.model} augment={rival.augment} scored higher "
            "on the validation images than the recommended arm, which beats only its own baseline."
        )
    return found


def findings(plan: Plan, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    right = correctness(outcomes, "validation")
    verdict = judge(right, plan.study["alpha"], len(plan.arms))
    rows = [cell_row(outcome) for outcome in outcomes]
    found: dict[str, Any] = {
        **dict.fromkeys(["verdict", "recommendation", "to_settle", "per_class"]),
        "arms": [_arm_row(arm, rows, verdict) for arm in right],
        "cells": rows,
        "warnings": _cell_warnings(outcomes),
    }
    if verdict:
        found["warnings"] += _design_warnings(plan, verdict, outcomes)
    if verdict and plan.study["verdict"]:
        found["verdict"] = verdict.word
        found["recommendation"] = _recommendation(plan, verdict, outcomes)
        shown = verdict.choice if verdict.choice.m_G else verdict.best
        found["per_class"] = _per_class(shown, outcomes)
        if verdict.word == "no clear effect":
            found["to_settle"] = verdict.gains[verdict.best].to_settle(verdict.tail)
    return found
