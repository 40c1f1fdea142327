"""A study's warnings: those of its trials, merged, and its own."""

from collections import Counter
from collections.abc import Sequence

from gda_lightning.commands.study.evaluator import TrialEvaluator
from gda_lightning.commands.study.search import Search
from gda_lightning.commands.study.trial import Outcome, one_per_folder
from gda_lightning.commands.study.verdict import HELPS, Verdict
from gda_lightning.errors import counted

TOLERATED_OVERRUN = 1.2  # A time estimate can promise no better than this factor.


def trial_warnings(outcomes: Sequence[Outcome]) -> list[str]:
    """Give each kind of warning once for each generator, or once if real-only trials have it."""
    warnings = []
    for outcome in outcomes:
        # A trial may have several of one kind, such as for files left out for different reasons.
        occurrences: Counter[str] = Counter()
        results = outcome.results
        for kind, text in zip(results["warning_kinds"], results["warnings"], strict=True):
            occurrences[kind] += 1
            warnings.append((outcome.trial.arm, (kind, occurrences[kind]), text))
    general = {fault for arm, fault, _ in warnings if not arm.m_G}
    merged: dict[tuple[str, object], list[str]] = {}
    for arm, fault, text in warnings:
        source = "" if fault in general else f"{arm.generator}, "
        merged.setdefault((source, fault), []).append(text)
    return [
        f"{source}in {counted(len(texts), 'trial')}: {texts[0]}"
        for (source, _), texts in merged.items()
    ]


def study_warnings(
    evaluator: TrialEvaluator, search: Search, final: Outcome | None, verdict: Verdict | None
) -> list[str]:
    plan, board, budget = evaluator.plan, evaluator.board, evaluator.budget
    best = search.baselines_to_beat[:1]
    # The baselines that tuning tried and rejected would only warn that they are poor.
    baselines = board.ranked(search.baselines) if plan.study.is_grid else best
    outcomes = [x for arm in baselines + board.ranked(search.arms) for x in evaluator.outcomes[arm]]
    warnings = trial_warnings(one_per_folder([*outcomes, final] if final else outcomes))
    if plan.study.is_grid and verdict and verdict.word == HELPS:
        warnings.append("a grid does not tune its baselines, and tuning often gives as much.")
    if any(plan.keys_of(arm).get("epochs") for arm in search.arms):
        warnings.append("at equal epochs a larger m_G also gets more steps, which flatters it.")
    if verdict and plan.repeats * plan.folds < 2:
        warnings.append("one seed cannot show the noise between seeds. Use study.seeds=5.")
    for baseline in best:
        axes = search.families[search.baselines[baseline]].axes
        if any(x not in search.baselines for axis in axes for x in axis(baseline)):
            warnings.append(
                "the time ran out while the best baseline lay at an edge of those tried, so a "
                "better one may exist, and a gain may be too large. Raise study.minutes."
            )
    if budget.minutes and budget.seconds_spent > TOLERATED_OVERRUN * 60 * budget.minutes:
        warnings.append(
            f"the study took {budget.seconds_spent / 60:.1f} minutes and not {budget.minutes:g}. "
            "Whatever the time, it runs one baseline, one arm, the refit, and what you list "
            "without study.minutes."
        )
    return warnings
