"""A tuned study's results.json, from its course."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain

import numpy as np

from gda_lightning.commands.study import more_labels
from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.bench import CellBench
from gda_lightning.commands.study.findings import (
    REPORTED_TAIL,
    arm_row,
    cell_row,
    cell_warnings,
    cost_of,
    gain_on_test,
    per_class,
    recommendation,
    repeating_command,
)
from gda_lightning.commands.study.intervals import Interval
from gda_lightning.commands.study.outcomes import Outcome, probabilities_of, read_outcomes
from gda_lightning.commands.study.results import (
    ArmName,
    ArmRow,
    Baselines,
    CellName,
    Deployed,
    Failure,
    Findings,
    LeftOut,
    StudyResults,
    Time,
    TriedBaseline,
    Validation,
    study_keys,
)
from gda_lightning.commands.study.scoreboard import FairVerdict
from gda_lightning.commands.study.search import NO_TIME, Search
from gda_lightning.commands.study.tuned import Course
from gda_lightning.metrics.intervals import score_limits
from gda_lightning.metrics.scores import score
from gda_lightning.run.run import versions
from gda_lightning.store.results import as_json
from gda_lightning.theory import efficient_size

OVERRUN = 1.2  # Less is within what a forecast can promise.


def _arm_row(bench: CellBench, search: Search, arm: Arm) -> ArmRow:
    """A synthetic arm is set against the best baseline of its own model and given keys."""
    own = search.best_of(search.arms[arm]) if arm.m_G else None
    gain = bench.board.gain(arm, own).interval(search.tail) if own else Interval()
    row = arm_row([cell_row(x, bench.metric) for x in bench.outcomes[arm]], gain)
    pooled = {f"validation_{bench.metric}": bench.board.mean(arm)}
    return replace(row, seeds=bench.board.repeats(arm), over_seeds=row.over_seeds | pooled)


def _baselines(bench: CellBench, search: Search, verdict: FairVerdict | None) -> Baselines | None:
    board, tried = bench.board, []
    for arm in search.rivals:
        lead = board.gain(verdict.leader, arm).interval(verdict.tail) if verdict else Interval()
        learner = bench.materials.learner(bench.plan.settings_of(arm))
        used = learner.hyperparameters(bench.runs_of(arm))
        tried.append(
            TriedBaseline(
                ArmName.of(arm),
                lr=used.get("lr"),
                weight_decay=used.get("weight_decay"),
                penalty=used.get("penalty"),
                steps=bench.outcomes[arm][0].results["steps"],
                seeds=board.repeats(arm),
                score=board.mean(arm),
                lead=lead,
            )
        )
    return Baselines(tried[0], tried) if tried else None


def _deployed(bench: CellBench, final: Outcome) -> Deployed:
    design, results = bench.design, final.results
    held_out = design.held_out("test", bench.metric)
    low, high = score_limits(final.scores["test"], held_out, REPORTED_TAIL)
    return Deployed(
        CellName.of(final.cell),
        network=results["model"],
        images=results["m_S"],
        steps=results["steps"],
        score=float(final.scores["test"].mean()),
        score_low=low,
        score_high=high,
        test=score(
            probabilities_of(final, "test", design.halved), design.test.labels, design.test.groups
        ),
    )


def _left_out(bench: CellBench, search: Search, unusable: Mapping[str, str]) -> list[LeftOut]:
    board, found = bench.board, [LeftOut(name, why) for name, why in unusable.items()]
    found += [LeftOut(x.words, why) for x, why in search.left_out.items() if not board.repeats(x)]
    for arm, why in search.cut_short.items():
        more = "more repeats" if arm.m_G or why == NO_TIME else "tuning"
        found.append(LeftOut(f"{more} of {arm.words}", why))
    return found


def _own_trials(search: Search) -> set[Arm]:
    """The baselines that tuning proposed. Some diverge, which is no failure of the study."""
    return search.baselines.keys() - {x for family in search.families for x in family.starts}


def _warnings(
    bench: CellBench, search: Search, final: list[Outcome], verdict: FairVerdict | None
) -> list[str]:
    """The cells of baselines that lost would only warn that they are poor."""
    shown = [*search.rivals[:1], *bench.board.ranked(search.arms)]
    outcomes = [x for arm in shown for x in bench.outcomes[arm]] + final
    found = cell_warnings(list({x.cell.folder: x for x in outcomes}.values()))
    if bench.plan.study.is_grid and verdict and verdict.word == "helps":
        found.append("a grid does not tune its baselines, and tuning often gives as much.")
    if not bench.plan.equal_steps:
        found.append("at equal epochs a larger m_G also gets more steps, which flatters it.")
    if verdict and bench.plan.repeats * bench.design.folds < 2:
        found.append("one seed cannot show the noise between seeds. Use study.seeds=5.")
    for best in search.rivals[:1]:
        axes = search.families[search.baselines[best]].axes
        if any(x not in search.baselines for axis in axes for x in axis(best)):
            found.append(
                "the time ran out while the best baseline lay at an edge of those tried, so a "
                "better one may exist, and a gain may be too large. Raise study.minutes."
            )
    if (minutes := bench.budget.minutes) and bench.budget.spent > OVERRUN * 60 * minutes:
        found.append(
            f"the study took {bench.budget.spent / 60:.1f} minutes and not {minutes:g}. Whatever "
            "the time, it runs one baseline, one arm, the refit, and what "
            "you list without study.minutes."
        )
    return found


def _judged(
    bench: CellBench, course: Course, verdict: FairVerdict | None, found: Findings
) -> Findings:
    search, design = course.search, bench.design
    if course.choice and course.final:
        own, real = (bench.outcomes[x] for x in (course.choice, search.rivals[0]))
        held_out = design.held_out("test", bench.metric)
        noise = bench.board.bystanders(course.choice, search.rivals[0])
        chosen = recommendation(bench.plan, course.final, own, real, bench.metric, held_out, noise)
        found = replace(found, recommendation=chosen)
    if not verdict:
        return found
    shown = verdict.leader
    repeats = range(min(map(bench.board.repeats, (shown, verdict.baseline))))
    mine, theirs = (
        np.array(
            [bench.probabilities(arm, x).argmax(1) == design.validation.labels for x in repeats]
        )
        for arm in (shown, verdict.baseline)
    )
    fold_of = np.array([*map(bench.board.fold_of, repeats)])
    right = mine if verdict.choice.m_G else theirs
    classes = per_class(
        shown, 1.0 * mine - theirs, right, design, bench.materials.data.classes, fold_of
    )
    unclear, hardest = (
        verdict.word == "no clear effect",
        bench.board.gain(verdict.best, verdict.hardest),
    )
    # A baseline with few repeats needs more of those, and not more images.
    gain = bench.board.gain(verdict.best, verdict.baseline)
    gain = replace(gain, gain=min(gain.gain, hardest.gain)) if hardest.seeds >= gain.seeds else gain
    settle = gain.to_settle(verdict.tail) if unclear else None
    return replace(found, verdict=verdict.word, per_class=classes, to_settle=settle)


def _test_gain(bench: CellBench, verdict: FairVerdict) -> Interval:
    pair, test = (verdict.leader, verdict.baseline), bench.design.held_out("test", bench.metric)
    mine, theirs = (bench.outcomes[arm] for arm in pair)
    return gain_on_test(mine, theirs, test, bench.board.bystanders(*pair))


def _theory(bench: CellBench, verdict: FairVerdict | None) -> object:
    if not verdict:
        return None
    run = bench.outcomes[verdict.best][0].results
    found = efficient_size(
        run["m_S"],
        tv=run["quality"]["tv_lower"],
        penalty=(run.get("head") or {}).get("penalty"),
        saw_sample=run["provenance"]["seen"]["train"] != 0,
    )
    return found and as_json(found) | {"measured_m_G": verdict.choice.m_G}


def tuned_results(bench: CellBench, course: Course, unusable: Mapping[str, str]) -> StudyResults:
    plan, board, design, metric = bench.plan, bench.board, bench.design, bench.metric
    data, search = bench.materials.data, course.search
    verdict = search.verdict() if plan.study.verdict else None
    arms = [arm for arm in (*search.baselines, *search.arms) if board.repeats(arm)]
    rows = [cell_row(x, metric) for arm in arms for x in bench.outcomes[arm]]
    final = read_outcomes([course.final] if course.final else [], design.halved, metric)
    found = Findings(
        [_arm_row(bench, search, x) for x in arms], rows, _warnings(bench, search, final, verdict)
    )

    left_out, failed, trials = _left_out(bench, search, unusable), [], _own_trials(search)
    for cell, error in bench.failed.values():
        if cell.arm in trials and cell != course.final:
            left_out.append(LeftOut(cell.arm.words, f"it failed: {error}"))
        else:
            failed.append(Failure(CellName.of(cell), error))
    leading = board.gain(verdict.leader, verdict.baseline) if verdict else None
    lead = leading.interval(search.tail) if leading else None
    labels = None
    if course.shares and final:
        images, gain = final[0].results["m_S"], leading.gain if leading else 0.0
        labels = more_labels.estimate(
            board, search.rivals[0], course.shares, plan.m_S, images, gain
        )
    repeats = max(map(board.repeats, arms), default=0)
    groups = None if design.validation.groups is None else len(board.held_out.shares)
    return StudyResults(
        data=data.name,
        classes=data.classes,
        m_S=plan.m_S,
        metric=metric,
        study=study_keys(plan.study) | {"seeds": repeats, "folds": design.folds},
        arms_tried=len(search.arms),
        test_halved=design.halved,
        images={"validation": len(design.validation), "test": len(design.test)},
        findings=_judged(bench, course, verdict, found),
        failed=failed,
        cost=cost_of(
            list({x.cell.folder: x for x in chain(*bench.outcomes.values(), final)}.values()),
            plan,
            [cell for arm in arms for cell in plan.cells_of(arm, plan.repeats)],
        ),
        command=repeating_command(plan),
        versions=versions(),
        validation=Validation(design.folds, repeats, len(design.validation), groups),
        baseline=_baselines(bench, search, verdict),
        leader=ArmName.of(verdict.leader) if verdict else None,
        validation_gain=lead,
        rules_out=lead.gain_high if lead else None,
        test_gain=_test_gain(bench, verdict) if verdict else None,
        deployed=_deployed(bench, final[0]) if final else None,
        more_labels=labels,
        efficient_size=_theory(bench, verdict),
        left_out=list(dict.fromkeys(left_out)),
        time=Time(bench.budget.minutes, round(bench.budget.spent / 60, 2)),
    )
