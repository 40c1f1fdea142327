"""A study's results.json, from its cells' outcomes."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.cell import Cell
from gda_lightning.commands.study.config import Study
from gda_lightning.commands.study.design import Design
from gda_lightning.commands.study.intervals import Interval, PairedGain
from gda_lightning.commands.study.outcomes import Outcome
from gda_lightning.commands.study.plan import Plan
from gda_lightning.commands.study.results import (
    ArmName,
    ArmRow,
    CellName,
    CellRow,
    Cost,
    PerClass,
    Recommendation,
    study_keys,
)
from gda_lightning.config.keys import flatten
from gda_lightning.data.groups import group_numbers
from gda_lightning.metrics.intervals import HeldOut
from gda_lightning.store.results import as_json

ONLY_WATCHING = ("monitor.", "wandb.", "quality.samples")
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


def arm_row(mine: Sequence[CellRow], gain: Interval) -> ArmRow:
    means: dict[str, float | None] = {}
    for key in mine[0].scores:
        values = [row.scores[key] for row in mine]
        means[key] = float(np.mean(values))
        means[f"{key}_sd"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
    for key in ("gap", "divergence", "mixed", "bound_total", "copy_rate"):
        values = [getattr(row, key) for row in mine]
        means[key] = None if None in values else float(np.mean(values))
    first, vacuous = mine[0], (means["bound_total"] or 0) >= 1
    cell = first.cell
    return ArmRow(
        cell.arm, len(mine), first.steps, cell.run, means, first.bound_label, vacuous, gain
    )


def _paired(mine: Sequence[Outcome], baseline: Sequence[Outcome]) -> list[tuple[Outcome, Outcome]]:
    theirs = {x.cell.settings.seed: x for x in baseline}
    return [(x, theirs[x.cell.settings.seed]) for x in mine if x.cell.settings.seed in theirs]


def gain_on_test(
    mine: Sequence[Outcome],
    baseline: Sequence[Outcome],
    test: HeldOut,
    bystanders: Sequence[PairedGain],
) -> Interval:
    table = [1.0 * x.scores["test"] - other.scores["test"] for x, other in _paired(mine, baseline)]
    return PairedGain.of(np.array(table), test).informed_by(bystanders).interval(REPORTED_TAIL)


def recommendation(
    plan: Plan,
    cell: Cell,
    mine: Sequence[Outcome],
    baseline: Sequence[Outcome],
    metric: str,
    test: HeldOut,
    bystanders: Sequence[PairedGain] = (),
) -> Recommendation:
    """`cell` is handed over. The figures are those of its arm's runs and its baseline's."""
    shown = {key: x for key, x in cell.keys.items() if not key.startswith(ONLY_WATCHING)}
    pairs, gain = _paired(mine, baseline), Interval(0.0, 0.0, 0.0)
    if cell.arm.m_G:
        gain = gain_on_test(mine, baseline, test, bystanders)
    scores = {}
    for name, values in (("accuracy", "right"), (metric, "scores")):
        for prefix, runs in zip(("", "baseline_"), zip(*pairs, strict=True), strict=True):
            found = np.mean([getattr(outcome, values)["test"] for outcome in runs])
            scores[f"{prefix}test_{name}"] = float(found)
    return Recommendation(
        ArmName.of(cell.arm), gain, scores, CellName.of(cell).run, plan.command("train", shown)
    )


def per_class(
    arm: Arm,
    table: np.ndarray,
    right: np.ndarray,
    design: Design,
    classes: Sequence[str],
    fold_of: np.ndarray,
) -> PerClass:
    """By seed and image, `right` is whether the recommended arm was, and `table` is whether
    this arm was minus whether its baseline was."""
    rows, groups = [], group_numbers(design.validation)
    for label, name in enumerate(classes):
        if (members := design.validation.labels == label).any():
            held_out = HeldOut.of(design.validation.labels[members], groups[members], "accuracy")
            in_every_fold = all(len(set(row)) == design.folds for row in fold_of[:, members])
            gain = PairedGain.of(table[:, members], held_out, fold_of[:, members] * in_every_fold)
            row = {"class": name, "n": gain.images, "recall": float(right[:, members].mean())}
            rows.append(row | as_json(gain.interval(REPORTED_TAIL)))
    return PerClass(ArmName.of(arm), rows)


def cost_of(runs: Sequence[Outcome], plan: Plan, full_grid: Sequence[Cell]) -> Cost:
    steps = sum(x.results["steps"] for x in runs)
    seconds = sum(sum(x.results["seconds"].values()) for x in runs)
    return Cost(steps, sum(map(plan.steps_of, full_grid)), round(seconds, 2))


def repeating_command(plan: Plan, without: Collection[str] = ()) -> str:
    settings = plan.settings
    keys = study_keys(settings.study_as_asked())
    if not plan.study.is_grid:
        usual = Study.from_values({}).as_plain()
        keys = {name: x for name, x in keys.items() if x != usual[name]}
    given = {name: x for name, x in settings.given_keys().items() if name not in without}
    return plan.command("study", given | dict(flatten(keys, "study.")))


def _kind(warning: str) -> str:
    """Without the numbers, names and examples, which differ from cell to cell."""
    return re.sub(r"[\d,.]+|\[.*\]|'.*'|: .*", "", warning)


def cell_warnings(outcomes: Sequence[Outcome]) -> list[str]:
    """One for each generator and kind. A kind that real-only cells have is no generator's."""
    said = [(x.cell.arm, warning) for x in outcomes for warning in x.results["warnings"]]
    general = {_kind(warning) for arm, warning in said if not arm.m_G}
    alike: dict[tuple[str, str], list[str]] = {}
    for arm, warning in said:
        source = "" if _kind(warning) in general else f"{arm.generator}, "
        alike.setdefault((source, _kind(warning)), []).append(warning)
    return [f"{source}in {len(x)} cell(s): {x[0]}" for (source, _), x in alike.items()]
