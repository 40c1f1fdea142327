"""A study's results.json, from its cells' outcomes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gda_lightning.files.results import as_json
from gda_lightning.studies.intervals import Interval, PairedGain
from gda_lightning.studies.outcomes import Outcome, by_arm
from gda_lightning.studies.plan import Arm, Plan
from gda_lightning.studies.results import (
    ArmName,
    ArmRow,
    CellName,
    CellRow,
    Findings,
    PerClass,
    Recommendation,
)
from gda_lightning.studies.verdict import Verdict, best_first, differences, judge, mean_score

REPORTED_TAIL = 0.025  # The test gain and the per-class gains have two-sided 95% intervals.


def cell_row(outcome: Outcome, metric: str) -> CellRow:
    results, both = outcome.results, {"accuracy": outcome.right, metric: outcome.scores}
    return CellRow(
        CellName.of(outcome.cell),
        results["steps"],
        {f"{split}_{x}": float(both[x][split].mean()) for x in both for split in both[x]},
        **{part: results["gap"][part] for part in ("gap", "divergence", "mixed")},
        **{f"bound_{key}": results["bound"][key] for key in ("total", "label", "vacuous")},
        copy_rate=results["quality"] and results["quality"]["copy_rate"],
        seconds=round(sum(results["seconds"].values()), 2),
    )


def _arm_row(arm: Arm, rows: Sequence[CellRow], verdict: Verdict | None) -> ArmRow:
    mine = [row for row in rows if row.cell.arm == ArmName.of(arm)]
    means: dict[str, float | None] = {}
    for key in mine[0].scores:
        values = [row.scores[key] for row in mine]
        means[key] = float(np.mean(values))
        means[f"{key}_sd"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
    for key in ("gap", "divergence", "mixed", "bound_total", "copy_rate"):
        values = [getattr(row, key) for row in mine]
        means[key] = None if None in values else float(np.mean(values))
    compared = (
        verdict.gains[arm].interval(verdict.tail)
        if verdict and arm in verdict.gains
        else Interval()
    )
    first, vacuous = mine[0], (means["bound_total"] or 0) >= 1
    return ArmRow(
        first.cell.arm,
        len(mine),
        first.steps,
        first.cell.run,
        means,
        first.bound_label,
        vacuous,
        compared,
    )


def _recommendation(
    plan: Plan, arm: Arm, outcomes: Sequence[Outcome], metric: str
) -> Recommendation:
    tested, gain = by_arm(outcomes, "test"), Interval(0.0, 0.0, 0.0)
    cell = next(outcome.cell for outcome in outcomes if outcome.cell.arm == arm)
    shown = {key: x for key, x in cell.keys.items() if not key.startswith(("monitor.", "wandb."))}
    if arm.m_G:
        gain = PairedGain.of(differences(tested, arm)).interval(REPORTED_TAIL)
    scores = {}
    for name, table in (("accuracy", by_arm(outcomes, "test", plain=True)), (metric, tested)):
        scores[f"test_{name}"] = mean_score(table, arm)
        scores[f"baseline_test_{name}"] = mean_score(table, arm.baseline)
    return Recommendation(
        ArmName.of(arm), gain, scores, CellName.of(cell).run, plan.command("train", shown)
    )


def _per_class(arm: Arm, outcomes: Sequence[Outcome]) -> PerClass:
    table = differences(by_arm(outcomes, "validation", plain=True), arm)
    labels, rows = outcomes[0].labels["validation"], []
    for label, name in enumerate(outcomes[0].results["classes"]):
        if (members := labels == label).any():
            gain = PairedGain.of(table[:, members])
            rows.append({"class": name, "n": gain.images, **as_json(gain.interval(REPORTED_TAIL))})
    return PerClass(ArmName.of(arm), rows)


def _cell_warnings(outcomes: Sequence[Outcome]) -> list[str]:
    """One for each generator and kind, however the numbers in it differ from cell to cell."""
    counts: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], str] = {}
    for outcome in outcomes:
        for warning in outcome.results["warnings"]:
            kind = outcome.cell.arm.generator, re.sub(r"[\d,.]+|\[.*\]|'.*'", "", warning)
            counts[kind] += 1
            examples.setdefault(kind, warning)
    return [
        f"{'real-only' if kind[0] == 'none' else kind[0]}, in {counts[kind]} cell(s): {warning}"
        for kind, warning in examples.items()
    ]


def _design_warnings(plan: Plan, verdict: Verdict, outcomes: Sequence[Outcome]) -> list[str]:
    scores, found = by_arm(outcomes, "validation"), []
    if not plan.equal_steps:
        found.append("at equal epochs a larger m_G also gets more steps, which flatters it.")
    if plan.study.verdict and min(gain.seeds for gain in verdict.gains.values()) < 2:
        found.append("one seed cannot show the noise between seeds. Use study.seeds=5.")
    rival = next(arm for arm in best_first(scores) if not arm.m_G)
    if plan.study.verdict and mean_score(scores, rival) > mean_score(scores, verdict.choice):
        keys = {"model": rival.model, "augment": rival.augment, **rival.overrides}
        named = " ".join(f"{name}={value}" for name, value in keys.items())
        found.append(
            f"real-only training with {named} scored higher on the validation images than the "
            "recommended arm, which beats only its own baseline."
        )
    return found


def findings(plan: Plan, outcomes: Sequence[Outcome], metric: str) -> Findings:
    scores, rows = by_arm(outcomes, "validation"), [cell_row(x, metric) for x in outcomes]
    verdict = judge(scores, plan.study.alpha, len(plan.arms))
    warnings = _cell_warnings(outcomes) + (
        _design_warnings(plan, verdict, outcomes) if verdict else []
    )
    found = Findings([_arm_row(arm, rows, verdict) for arm in scores], rows, warnings)
    if not verdict or not plan.study.verdict:
        return found
    unclear = verdict.word == "no clear effect"
    return replace(
        found,
        verdict=verdict.word,
        recommendation=_recommendation(plan, verdict.choice, outcomes, metric),
        per_class=_per_class(verdict.choice if verdict.choice.m_G else verdict.best, outcomes),
        to_settle=verdict.gains[verdict.best].to_settle(verdict.tail) if unclear else None,
    )
