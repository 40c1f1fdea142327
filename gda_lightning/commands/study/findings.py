"""Works out a study's results from the outcomes of its trials."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from gda_lightning.commands.study import more_labels
from gda_lightning.commands.study.amounts import measured_amounts
from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.caveats import study_warnings
from gda_lightning.commands.study.evaluator import TrialEvaluator
from gda_lightning.commands.study.inputs import Unusable
from gda_lightning.commands.study.intervals import REPORTED_TAIL, Interval, PairedGain, ToSettle
from gda_lightning.commands.study.protocol import Selection, held_out_operating_point
from gda_lightning.commands.study.results import (
    ArmName,
    ArmRow,
    Baselines,
    Deployed,
    Failure,
    LeftOut,
    PerClass,
    Recommendation,
    StudyCost,
    StudyResults,
    Time,
    TrialName,
    TrialRow,
    TriedBaseline,
    Validation,
)
from gda_lightning.commands.study.search import Search
from gda_lightning.commands.study.search_space import NO_TIME, Reason
from gda_lightning.commands.study.table2 import curves
from gda_lightning.commands.study.trial import (
    Outcome,
    Trial,
    chosen_real_fraction,
    one_per_folder,
    read_predicted,
)
from gda_lightning.commands.study.verdict import NO_CLEAR_EFFECT, Verdict
from gda_lightning.data.groups import group_numbers
from gda_lightning.metrics.intervals import HeldOut, score_limits
from gda_lightning.metrics.scores import score
from gda_lightning.run.run import versions
from gda_lightning.store.results import as_json
from gda_lightning.theory import efficient_size

# These keys do not change the classifier, so the recommended command leaves them out.
MONITORING_KEYS = ("monitor.", "wandb.", "quality.samples")


def _trial_row(outcome: Outcome, metric: str) -> TrialRow:
    results = outcome.results
    scores = {
        f"{split}_{name}": float(values.mean())
        for name, by_split in {"accuracy": outcome.correct, metric: outcome.scores}.items()
        for split, values in by_split.items()
    }
    return TrialRow(
        TrialName.of(outcome.trial),
        results["steps"],
        scores,
        **{part: results["gap"][part] for part in ("gap", "divergence", "mixed")},
        **{f"bound_{key}": results["bound"][key] for key in ("total", "label", "vacuous")},
        copy_rate=results["quality"] and results["quality"]["copy_rate"],
        seconds=round(sum(results["seconds"].values()), 2),
    )


def _arm_row(evaluator: TrialEvaluator, search: Search, arm: Arm) -> ArmRow:
    board = evaluator.board
    rows = [_trial_row(outcome, evaluator.metric) for outcome in evaluator.outcomes[arm]]
    means: dict[str, float | None] = {}
    for key in rows[0].scores:
        values = [row.scores[key] for row in rows]
        means[key] = float(np.mean(values))
        means[f"{key}_sd"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
    # The metric that decides is taken over all folds' images together.
    means[f"validation_{evaluator.metric}"] = board.mean(arm)
    for key in ("gap", "divergence", "mixed", "bound_total", "copy_rate"):
        values = [getattr(row, key) for row in rows]
        means[key] = None if None in values else float(np.mean(values))
    baseline = search.best_baseline_of(search.arms[arm]) if arm.m_G else None
    return ArmRow(
        ArmName.of(arm),
        seeds=board.repeats(arm),
        steps=rows[0].steps,
        run=rows[0].trial.run,
        means=means,
        bound_label=rows[0].bound_label,
        bound_vacuous=(means["bound_total"] or 0) >= 1,
        gain=board.gain(arm, baseline).interval(search.tail) if baseline else Interval(),
    )


def _baselines(
    evaluator: TrialEvaluator, search: Search, verdict: Verdict | None
) -> Baselines | None:
    board, tried = evaluator.board, []
    for arm in search.baselines_to_beat:
        gain = board.gain(verdict.leader, arm).interval(verdict.tail) if verdict else Interval()
        learner = evaluator.inputs.learner(evaluator.plan.settings_of(arm))
        used = learner.hyperparameters(evaluator.results_of(arm))
        tried.append(
            TriedBaseline(
                ArmName.of(arm),
                lr=used.get("lr"),
                weight_decay=used.get("weight_decay"),
                penalty=used.get("penalty"),
                steps=evaluator.results_of(arm)[0]["steps"],
                seeds=board.repeats(arm),
                score=board.mean(arm),
                leaders_gain=gain,
            )
        )
    return Baselines(tried[0], tried) if tried else None


def _paired_outcomes(
    evaluator: TrialEvaluator, arm: Arm, baseline: Arm
) -> list[tuple[Outcome, Outcome]]:
    """Pair the two arms' trials on the seeds and folds that both have."""
    return list(zip(evaluator.outcomes[arm], evaluator.outcomes[baseline], strict=False))


def _test_gain(evaluator: TrialEvaluator, arm: Arm, baseline: Arm) -> Interval:
    return evaluator.test_board.gain(arm, baseline).interval(REPORTED_TAIL)


def _recommendation(evaluator: TrialEvaluator, final: Trial, baseline: Arm) -> Recommendation:
    arm = final.arm
    chosen, real_only = zip(*_paired_outcomes(evaluator, arm, baseline), strict=True)
    scores = {}
    for prefix, outcomes in (("test", chosen), ("baseline_test", real_only)):
        accuracy = np.mean([outcome.correct["test"] for outcome in outcomes])
        metric = np.mean([outcome.scores["test"] for outcome in outcomes])
        scores[f"{prefix}_accuracy"] = float(accuracy)
        scores[f"{prefix}_{evaluator.metric}"] = float(metric)
    keys = {name: x for name, x in final.keys.items() if not name.startswith(MONITORING_KEYS)}
    return Recommendation(
        ArmName.of(arm),
        gain=_test_gain(evaluator, arm, baseline) if arm.m_G else Interval(0.0, 0.0, 0.0),
        scores=scores,
        run=TrialName.of(final).run,
        command=evaluator.plan.command("train", keys),
    )


def _reduced(search: Search, arm: Arm) -> dict[str, Any]:
    """Return the keys in which the arm is a cheaper stand-in for what the study wanted to run."""
    keys: dict[str, Any] = {}
    for wanted, stand_in in search.stand_ins.items():
        if wanted.model == arm.model and not wanted.m_G:
            lighter = stand_in.overrides.keys() - wanted.overrides.keys() - {"steps"}
            keys |= {name: arm.overrides[name] for name in sorted(lighter & arm.overrides.keys())}
        elif wanted.generator == arm.generator and arm.m_G < wanted.m_G:
            keys["mG"] = arm.m_G
    return keys


def _deployed(evaluator: TrialEvaluator, search: Search, final: Outcome) -> Deployed:
    design, results = evaluator.design, final.results
    held_out = evaluator.held_out("test")
    low, high = score_limits(final.scores["test"], held_out, REPORTED_TAIL)
    probabilities, predicted = read_predicted(final, "test", design.test_halved)
    operating = results.get("operating")
    if operating and not operating["chosen_on"]:  # The study chose it, and knows how sure it is.
        point = held_out_operating_point(evaluator, final.trial.arm)
        operating = as_json(point) | {"test": operating["test"]} if point else operating
    return Deployed(
        TrialName.of(final.trial),
        network=results["model"],
        how_trained=final.trial.settings.model.how_trained,
        images=results["m_S"],
        steps=results["steps"],
        score=float(final.scores["test"].mean()),
        score_low=low,
        score_high=high,
        test=score(probabilities, design.test.labels, design.test.groups, predicted),
        real_fraction=chosen_real_fraction(results),
        reduced=_reduced(search, final.trial.arm),
        operating=operating,
    )


def _per_class(evaluator: TrialEvaluator, verdict: Verdict) -> PerClass:
    board, design = evaluator.board, evaluator.design
    labels, groups = design.validation.labels, group_numbers(design.validation)
    repeats = range(min(board.repeats(verdict.leader), board.repeats(verdict.baseline)))

    def correct(arm: Arm) -> np.ndarray:
        return np.array([evaluator.predicted(arm, x).labels == labels for x in repeats])

    leader, baseline = correct(verdict.leader), correct(verdict.baseline)
    chosen, differences = leader if verdict.choice.m_G else baseline, 1.0 * leader - baseline
    fold_of = np.array([board.fold_of(repeat) for repeat in repeats])
    rows = []
    for label, name in enumerate(evaluator.inputs.data.classes):
        members = labels == label
        if not members.any():
            continue
        held_out = HeldOut.of(labels[members], groups[members], "accuracy")
        # A class that some fold lacks is treated as one split.
        in_every_fold = all(len(set(row)) == design.folds for row in fold_of[:, members])
        folds = fold_of[:, members] if in_every_fold else None
        gain = PairedGain.of(differences[:, members], held_out, folds)
        row = {"class": name, "n": gain.images, "recall": float(chosen[:, members].mean())}
        rows.append(row | as_json(gain.interval(REPORTED_TAIL)))
    return PerClass(ArmName.of(verdict.leader), rows)


def _to_settle(verdict: Verdict) -> ToSettle | None:
    if verdict.word != NO_CLEAR_EFFECT:
        return None
    over_best, over_hardest = verdict.gain, verdict.hardest_gain
    # A baseline with fewer repeats needs more of those, and not more images.
    if over_hardest.repeats >= over_best.repeats:
        over_best = replace(over_best, gain=min(over_best.gain, over_hardest.gain))
    return over_best.to_settle(verdict.tail)


def _efficient_size(evaluator: TrialEvaluator, verdict: Verdict) -> dict[str, Any] | None:
    """Return the m_G that theory suggests, beside the one that the study chose."""
    results = evaluator.results_of(verdict.leader)[0]
    size = efficient_size(
        results["m_S"],
        tv=results["quality"]["tv_lower"],
        penalty=(results.get("head") or {}).get("penalty"),
        saw_sample=results["provenance"]["seen"]["train"] != 0,
    )
    return as_json(size) | {"measured_m_G": verdict.choice.m_G} if size else None


def _left_out_and_failed(
    evaluator: TrialEvaluator, selection: Selection, unusable: Sequence[Unusable]
) -> tuple[list[LeftOut], list[Failure]]:
    search = selection.search
    left_out = [LeftOut(x.as_typed, x.why, "unusable", **{x.group: x.name}) for x in unusable]
    for arm, reason in search.left_out.items():
        if not evaluator.board.repeats(arm):
            left_out.append(LeftOut.of(arm, reason))
    for arm, reason in search.cut_short.items():
        part = "more repeats" if arm.m_G or reason == NO_TIME else "tuning"
        left_out.append(LeftOut.of(arm, reason, part))
    # Some baselines that tuning proposes diverge, which is no failure of the study.
    proposed = search.baselines.keys() - {x for family in search.families for x in family.starts}
    failed = []
    for trial, error in evaluator.failed.values():
        if trial.arm in proposed and trial != selection.final:
            left_out.append(LeftOut.of(trial.arm, Reason("failed", f"it failed: {error}")))
        else:
            failed.append(Failure(TrialName.of(trial), error))
    return list(dict.fromkeys(left_out)), failed


def _cost(evaluator: TrialEvaluator, arms: Sequence[Arm], final: Outcome | None) -> StudyCost:
    plan = evaluator.plan
    outcomes = one_per_folder(chain(*evaluator.outcomes.values(), [final] if final else []))
    every_repeat = (trial for arm in arms for trial in plan.trials_of(arm, plan.repeats))
    return StudyCost(
        steps=sum(outcome.results["steps"] for outcome in outcomes),
        full_grid_steps=sum(map(plan.steps_of, every_repeat)),
        seconds=round(sum(sum(outcome.results["seconds"].values()) for outcome in outcomes), 2),
    )


def _by_fraction_kept(evaluator: TrialEvaluator, arms: Iterable[Arm]) -> dict[float, Arm]:
    """Return the arms that ran, by the fraction of the real images that their trials really had."""
    kept = {arm: [run["m_S"] for run in evaluator.results_of(arm)] for arm in arms}
    return {float(np.mean(counts)) / evaluator.plan.m_S: x for x, counts in kept.items() if counts}


def study_results(
    evaluator: TrialEvaluator, selection: Selection, unusable: Sequence[Unusable]
) -> StudyResults:
    """Return everything that results.json holds."""
    plan, board, design = evaluator.plan, evaluator.board, evaluator.design
    search, verdict, chosen = selection.search, selection.verdict, selection.final
    final = evaluator.outcome_of(chosen) if chosen and chosen.finished else None
    family_of = search.baselines | search.arms
    arms = [arm for arm in family_of if board.repeats(arm)]
    if plan.study.is_grid:  # Each baseline is followed by its own arms.
        arms.sort(key=lambda arm: family_of[arm])
    repeats = max(map(board.repeats, arms), default=0)
    groups = None if design.validation.groups is None else len(board.held_out.shares)
    gain = board.gain(verdict.leader, verdict.baseline).interval(search.tail) if verdict else None
    overall = verdict.gain.interval(verdict.tail) if verdict else None
    learning_curve = None
    if final:
        learning_curve = more_labels.estimate(
            evaluator.evidence,
            search.best_baseline,
            _by_fraction_kept(evaluator, selection.fewer_labels.values()),
            plan.m_S,
            images=final.results["m_S"],
            synthetic_gain=verdict.gain.gain if verdict else 0.0,
        )
    left_out, failed = _left_out_and_failed(evaluator, selection, unusable)
    return StudyResults(
        data=evaluator.inputs.data.name,
        classes=evaluator.inputs.data.classes,
        m_S=plan.m_S,
        metric=evaluator.metric,
        recall=plan.settings.operating.recall if plan.settings.operating.negative else None,
        study=plan.study.comparison_keys() | {"seeds": repeats, "folds": design.folds},
        arms_tried=len(search.arms),
        test_halved=design.test_halved,
        images={"validation": len(design.validation), "test": len(design.test)},
        arms=[_arm_row(evaluator, search, arm) for arm in arms],
        cells=[_trial_row(x, evaluator.metric) for arm in arms for x in evaluator.outcomes[arm]],
        warnings=study_warnings(evaluator, search, final, verdict),
        verdict=verdict.word if verdict else None,
        recommendation=_recommendation(evaluator, chosen, search.best_baseline) if chosen else None,
        to_settle=_to_settle(verdict) if verdict else None,
        per_class=_per_class(evaluator, verdict) if verdict else None,
        failed=failed,
        cost=_cost(evaluator, arms, final),
        command=plan.study_command(),
        versions=versions(),
        validation=Validation(design.folds, repeats, len(design.validation), groups),
        baseline=_baselines(evaluator, search, verdict),
        leader=ArmName.of(verdict.leader) if verdict else None,
        validation_gain=gain,
        rules_out=overall.gain_high if overall else None,
        test_gain=_test_gain(evaluator, verdict.leader, verdict.baseline) if verdict else None,
        overall_gain=overall,
        tried_outside_information=any(plan.settings_of(x).generator.adds_information for x in arms),
        amounts=measured_amounts(evaluator, selection.amounts, search.best_baseline)
        if final
        else [],
        deployed=_deployed(evaluator, search, final) if final else None,
        more_labels=learning_curve,
        efficient_size=_efficient_size(evaluator, verdict) if verdict else None,
        left_out=left_out,
        time=Time(evaluator.budget.minutes, round(evaluator.budget.seconds_spent / 60, 2)),
        table2=curves(evaluator.test_board, arms) if plan.study.published else [],
    )
