"""The stages of a study, from the search to the refit. A dry run goes through the same stages."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from gda_lightning.commands.study import more_labels
from gda_lightning.commands.study.amounts import arms_by_amount
from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.costs import CostModel, can_be_timed
from gda_lightning.commands.study.design import Design
from gda_lightning.commands.study.evaluator import TrialEvaluator
from gda_lightning.commands.study.families import families
from gda_lightning.commands.study.plan import StudyPlan
from gda_lightning.commands.study.results import Forecast, LeftOut, PlannedTrial, TrialName
from gda_lightning.commands.study.runners import TrialRunner
from gda_lightning.commands.study.search import Search
from gda_lightning.commands.study.search_space import NO_TIME, Limits
from gda_lightning.commands.study.trial import Trial, unfinished
from gda_lightning.commands.study.verdict import Verdict
from gda_lightning.metrics.operating import Alarms
from gda_lightning.run.operating import OperatingPoint, negative_label, operating_point

ROUNDS_FOR_CURVES = 2
DRY_RUN_GAIN = 0.5  # This is so large that the search drops no synthetic arm.


@dataclass(frozen=True)
class Selection:
    """What a study tried and chose. Without a verdict it has only the search.

    Attributes:
        final: The trial of the chosen arm whose classifier is handed over.
        fewer_labels: The best baseline on each fraction of its labels.
        amounts: The chosen arm at other m_G, with the name of each one's mixing.
    """

    search: Search
    verdict: Verdict | None = None
    final: Trial | None = None
    fewer_labels: dict[float, Arm] = field(default_factory=dict)
    amounts: list[tuple[str, Arm]] = field(default_factory=list)


def _limits(plan: StudyPlan) -> Limits:
    study, left_open = plan.study, set(plan.settings.left_open)
    # What the user lists takes precedence over the default time limit, but not over a given one.
    lists_come_first = not isinstance(study.minutes, float | int)
    return Limits(
        study.alpha,
        first_repeats=1 if plan.folds > 1 else min(2, plan.repeats),
        max_repeats=plan.repeats,
        runs_listed_models=lists_come_first and not {"model", "generator"} <= left_open,
        runs_all_arms=lists_come_first and "generator" not in left_open,
        runs_all_repeats=lists_come_first and isinstance(study.seeds, int),
        drops_arms=study.search != "full",
    )


def held_out_operating_point(evaluator: TrialEvaluator, arm: Arm) -> OperatingPoint | None:
    """Choose a threshold for the refit, which has no held-out images, by its arm's predictions.

    Return None if it needs none, or can cross-validate its own.
    """
    settings, classes = evaluator.plan.settings_of(arm), evaluator.inputs.data.classes
    operating, images = settings.operating, evaluator.design.validation
    if (
        operating.negative is None
        or operating.threshold is not None
        or not evaluator.results_of(arm)
    ):
        return None
    if "cross-validated" in evaluator.results_of(arm)[0]["operating"]["chosen_on"]:
        return None
    negative = negative_label(operating, classes)
    alarms = Alarms.of(
        evaluator.predicted(arm, 0).probabilities, images.labels, images.groups, negative
    )
    return operating_point(operating, classes[negative], alarms, "held-out", alarms, "estimate")


def _refit_trial(evaluator: TrialEvaluator, arm: Arm) -> Trial:
    """Return a trial on all images but the test ones, or on mS images if the user set that."""
    plan, settings = evaluator.plan, evaluator.plan.settings_of(arm)
    keys = plan.keys_of(arm) | {"seed": plan.settings.seed}
    if settings.mS is None or plan.folds > 1:
        keys["data.folds"] = 1
        # No images are left to calibrate on, so it takes the geometric mean of the arm's trials.
        temperatures = [results["temperature"] for results in evaluator.results_of(arm)]
        if settings.temperature is None and temperatures and not evaluator.design.test_halved:
            keys["temperature"] = float(f"{math.exp(fmean(map(math.log, temperatures))):.3g}")
            # A threshold only carries over if the correction for class weights does too.
            found = [results.get("weight_correction") for results in evaluator.results_of(arm)]
            if exponents := [x for x in found if x is not None]:
                keys["weight_correction"] = round(fmean(exponents), 3)
        if point := held_out_operating_point(evaluator, arm):
            keys["operating.threshold"] = float(f"{point.threshold:.5g}")
    refit = replace(plan.settings.trial_settings(keys), brief=False)
    return plan.make_trial(arm, keys, refit, "final")


def _repeat_if_affordable(evaluator: TrialEvaluator, search: Search, arms: list[Arm]) -> None:
    """Narrow the intervals of a curve's points, as far as the baseline has repeats to pair with."""
    available = evaluator.board.repeats(search.best_baseline)
    repeats = min(ROUNDS_FOR_CURVES * search.limits.first_repeats, available)
    if evaluator.affordable(arms, repeats) == arms:
        evaluator.run(arms, repeats)


def _refit_and_try_fewer_labels(
    evaluator: TrialEvaluator, search: Search, final: Trial
) -> dict[float, Arm]:
    baseline = search.best_baseline
    given_fraction = evaluator.plan.settings_of(baseline).data.share or 1
    fewer_labels = {
        fraction: baseline.with_keys({"data.share": given_fraction * fraction})
        for fraction in more_labels.FRACTIONS
    }
    evaluator.begin_stage("Fewer labels, and the refit", 1)
    first_repeats = search.limits.first_repeats
    chosen = evaluator.affordable(list(fewer_labels.values()), first_repeats)
    if not chosen:
        search.left_out[fewer_labels[min(fewer_labels)]] = NO_TIME
    evaluator.run(chosen, first_repeats, alongside=[final])
    _repeat_if_affordable(evaluator, search, chosen)
    return fewer_labels


def _try_amounts(evaluator: TrialEvaluator, search: Search, chosen: Arm) -> list[tuple[str, Arm]]:
    """Run the chosen arm at other m_G. They come after the choice, and change nothing in it."""
    amounts, repeats = arms_by_amount(evaluator, chosen), search.limits.first_repeats
    wanted = [arm for _, arm in amounts if not evaluator.board.repeats(arm)]
    evaluator.begin_stage("Other amounts", 1)
    affordable = evaluator.affordable(wanted, repeats)
    search.left_out |= {arm: NO_TIME for arm in wanted if arm not in affordable}
    evaluator.run(affordable, repeats)
    _repeat_if_affordable(evaluator, search, affordable)
    return amounts


def run_stages(evaluator: TrialEvaluator) -> Selection:
    """Compare the arms, choose one, and train the classifier that is handed over."""
    plan = evaluator.plan
    search = Search(evaluator, _limits(plan), families(plan, evaluator.results_of))
    if plan.study.is_grid:
        search.run_fixed_arms()
    else:
        search.explore(tries_variants=plan.study.search == "auto")
    if not search.baselines_to_beat or not plan.study.verdict:
        return Selection(search)

    verdict = search.verdict(evaluator.evidence.test)
    choice = verdict.choice if verdict else search.best_baseline
    if plan.study.is_grid:  # It trains nothing but its list, so it hands over one of its trials.
        return Selection(search, verdict, plan.trials_of(choice, 1)[0])
    final = _refit_trial(evaluator, choice)
    fewer_labels = _refit_and_try_fewer_labels(evaluator, search, final)
    amounts = _try_amounts(evaluator, search, choice) if choice.m_G else []
    return Selection(search, verdict, final, fewer_labels, amounts)


class _DryEvaluator(TrialEvaluator):
    """Charges each trial's estimated time. All baselines tie, and all synthetic arms beat them."""

    def __init__(self, costs: CostModel, design: Design) -> None:
        super().__init__(costs, design, "accuracy", TrialRunner(costs.plan.settings))
        self.trials: list[Trial] = []
        self.seconds = 0.0

    def run(self, arms: Sequence[Arm], repeats: int, alongside: Sequence[Trial] = ()) -> None:
        trials = [*alongside, *self.unscored_trials(arms, repeats)]
        seconds = self.costs.wall_seconds(unfinished(trials))
        self.trials += trials
        self.seconds += seconds
        self.budget.charge(seconds)
        self.costs.record_cached_features(trials)
        for arm in arms:
            scores = np.full(len(self.design.validation), DRY_RUN_GAIN if arm.m_G else 0.0)
            self.board.scores[arm] = [scores] * max(repeats, self.board.repeats(arm))


def dry_run(costs: CostModel, design: Design) -> Forecast:
    """List the trials that the study would run, and estimate their cost on this machine."""
    plan, evaluator = costs.plan, _DryEvaluator(costs, design)
    search = run_stages(evaluator).search
    trials, pending = evaluator.trials, unfinished(evaluator.trials)
    return Forecast(
        [PlannedTrial(TrialName.of(x), plan.steps_of(x), x.finished) for x in trials],
        workers=max(1, min(costs.workers, len(pending))),
        estimated_seconds=evaluator.seconds if can_be_timed(plan.settings) else None,
        estimated_bytes=sum(map(costs.disk_bytes, pending)),
        protocol=plan.study.protocol,
        left_out=[LeftOut.of(arm, reason) for arm, reason in search.left_out.items()],
    )
