"""Chooses what a study runs next, from the scores so far and the time that is left.

The search drops an arm when time runs out or the arm can no longer win. It never stops because an
arm has just become significant, which would raise the rate of false verdicts.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.scoreboard import Evidence, Scoreboard
from gda_lightning.commands.study.search_space import (
    CANNOT_WIN,
    NO_TIME,
    NOT_NEEDED,
    TIME_ONLY_FOR_SMALLER,
    Axis,
    Evaluator,
    Family,
    Limits,
    Reason,
)
from gda_lightning.commands.study.verdict import Verdict, judge

# Each stage may take this fraction of the time that is left when it starts.
TIME_FOR_TUNING = 0.35
TIME_FOR_TUNING_AN_ARM = 0.25
TIME_FOR_LONGER_TRAINING = 0.8
# Without folds an arm has two runs so far, and hardly any gain is shown until it has a third.
TIME_FOR_LONGER_TRAINING_WITHOUT_FOLDS = 0.5
TIME_FOR_MORE_REPEATS = 0.65
TIME_FOR_OTHER_BASELINES = 0.85
# A model that is surely further behind than this is not run at its full size, or not tuned.
MAX_GAIN_FROM_FULL_SIZE = 0.2
MAX_GAIN_FROM_TUNING = 0.08
MAX_BENEFIT_OF_DOUBT = 0.1  # However noisy its score, a model is not taken to be better by more.
DROPPING_TAIL = 0.05
MAX_ARMS_REPEATED = 2


@dataclass
class Search:
    """The arms that have been tried so far, and the stages that add to them.

    Attributes:
        baselines: Each baseline that was tried, with the index of its family.
        arms: Each synthetic arm that was tried, with the index of its family.
        left_out: The arms that never ran.
        cut_short: The arms that ran, but got no tuning or no further repeats.
        stand_ins: The cheaper arm that ran in the place of each that had no time.
    """

    evaluator: Evaluator
    limits: Limits
    families: Sequence[Family]
    baselines: dict[Arm, int] = field(default_factory=dict)
    arms: dict[Arm, int] = field(default_factory=dict)
    left_out: dict[Arm, Reason] = field(default_factory=dict)
    cut_short: dict[Arm, Reason] = field(default_factory=dict)
    stand_ins: dict[Arm, Arm] = field(default_factory=dict)

    @property
    def board(self) -> Scoreboard:
        return self.evaluator.board

    @property
    def tail(self) -> float:
        """The probability beyond each end of an interval, after Bonferroni's correction."""
        return self.limits.alpha / max(1, len(self.arms))

    def best_baseline_of(self, family: int) -> Arm | None:
        members = (arm for arm, index in self.baselines.items() if index == family)
        return next(iter(self.board.ranked(members)), None)

    @property
    def baselines_to_beat(self) -> list[Arm]:
        """The baselines, best first, but for any that was given other real images than the arms."""
        sizes = {arm.overrides.get("mS") for arm in self.arms} or {None}
        comparable = [arm for arm in self.baselines if arm.overrides.get("mS") in sizes]
        return self.board.ranked(comparable or self.baselines)

    @property
    def best_baseline(self) -> Arm:
        return self.baselines_to_beat[0]

    def verdict(self, test: Scoreboard | None = None) -> Verdict | None:
        """Judge the arms so far. There is no verdict without both a baseline and an arm."""
        if not self.baselines_to_beat or not self.board.ranked(self.arms):
            return None
        evidence = Evidence(self.board, test)
        return judge(evidence, list(self.arms), self.baselines_to_beat, self.tail)

    def run_fixed_arms(self) -> None:
        """Run each family's first baseline and its arms, all at once and with every repeat."""
        self.evaluator.begin_stage("Study", 1)
        in_order = []
        for index, family in enumerate(self.families):
            baseline = family.starts[0]
            arms = [options[0] for options in family.arms(baseline)]
            self.baselines[baseline] = index
            self.arms |= dict.fromkeys(arms, index)
            in_order += [baseline, *arms]
        self.evaluator.run(in_order, self.limits.max_repeats)

    def explore(self, tries_variants: bool = False) -> None:
        """Find the best baseline, try to beat it, and repeat the arms that may."""
        self.find_baseline()
        if not self.baselines_to_beat:
            return
        self.try_arms()
        if tries_variants:
            self._try_variants()
            self._tune_leading_arm()
            self._train_longer()
        self._repeat_leaders()
        self._repeat_unbeaten_baselines()

    def _first_that_fits(
        self,
        options: Sequence[Arm],
        needs: Callable[[Arm], list[Arm]],
        is_required: bool,
    ) -> list[Arm]:
        """Return the first option that has time to run, with the other arms that it `needs`.

        If none has, return the cheapest where one is required, and otherwise nothing.
        """
        for option in options:
            if self._fit_in_time([*needs(option), option]):
                break
        else:
            if not is_required:
                self.left_out[options[0]] = NO_TIME
                return []
        if option != options[0]:
            self.left_out[options[0]] = TIME_ONLY_FOR_SMALLER
            self.stand_ins[options[0]] = option
        return [option]

    def _fit_in_time(self, arms: list[Arm]) -> bool:
        return self.evaluator.affordable(arms, self.limits.first_repeats) == arms

    def _is_far_behind(self, baseline: Arm, max_gain: float) -> bool:
        """Tell whether a baseline is surely more than `max_gain` behind, and note it if so."""
        behind = self.board.gain(self.best_baseline, baseline)
        doubt = min(behind.margin(self.limits.alpha), MAX_BENEFIT_OF_DOUBT)
        if behind.gain - doubt <= max_gain:
            return False
        self.cut_short[baseline] = Reason("behind", f"it was {100 * behind.gain:.0f} points behind")
        return True

    def _fails_a_cheap_trial(self, index: int) -> bool:
        """Run a model that nobody asked for at its cheapest, to see if it deserves more time."""
        *dearer, cheapest = self.families[index].starts
        if not dearer or not self._fit_in_time([cheapest]):
            return False
        self.evaluator.run([cheapest], self.limits.first_repeats)
        if not self.board.repeats(cheapest):
            return False
        self.baselines[cheapest] = index
        return self._is_far_behind(cheapest, MAX_GAIN_FROM_FULL_SIZE)

    def find_baseline(self) -> None:
        """Run each family's first baseline, and tune those that could come out best."""
        limits = self.limits
        for index, family in enumerate(self.families):
            stage = f"Real images, {family.starts[0].model}"
            self.evaluator.begin_stage(stage, family.time_fraction)
            is_asked_for = family.is_listed or len(self.families) == 1
            must_run = is_asked_for and limits.runs_listed_models
            if self.baselines_to_beat and not is_asked_for and self._fails_a_cheap_trial(index):
                continue
            if must_run and limits.runs_all_repeats:
                starts = [family.starts[0]]
            else:
                is_required = must_run or not self.baselines_to_beat
                starts = self._first_that_fits(family.starts, lambda _: [], is_required)
            self.baselines |= dict.fromkeys(starts, index)
            self.evaluator.run(starts, limits.first_repeats)

        self.evaluator.begin_stage("Tuning on real images", TIME_FOR_TUNING)
        for index in dict.fromkeys(self.baselines[x] for x in self.board.ranked(self.baselines)):
            start = self.best_baseline_of(index)
            assert start
            is_listed = self.families[index].is_listed
            if is_listed or not self._is_far_behind(start, MAX_GAIN_FROM_TUNING):
                self._tune_baseline(index)

    def _tune(self, tried: dict[Arm, int], family: int, axes: Sequence[Axis]) -> None:
        """Step along each axis in turn, until the family's best has only worse neighbours."""

        def best() -> Arm:
            return self.board.ranked(arm for arm in tried if tried[arm] == family)[0]

        while True:
            before = best()
            for axis in axes:
                untried = [arm for arm in dict.fromkeys(axis(best())) if arm not in tried]
                tried |= dict.fromkeys(self._run_what_fits(untried), family)
            if best() == before:
                break

    def _tune_baseline(self, family: int) -> None:
        self._tune(self.baselines, family, self.families[family].axes)

    def _run_what_fits(self, wanted: Sequence[Arm]) -> list[Arm]:
        chosen = self.evaluator.affordable(wanted, self.limits.first_repeats)
        self.left_out |= {arm: NO_TIME for arm in wanted if arm not in chosen}
        self.evaluator.run(chosen, self.limits.first_repeats)
        return chosen

    def try_arms(self) -> None:
        """Add synthetic images to the best baseline of the leading model and of each listed one."""
        leading = self.best_baseline
        time_fraction = self.families[self.baselines[leading]].time_for_arms
        self.evaluator.begin_stage("Synthetic images", time_fraction)
        first, fallbacks = [], []
        for index, family in enumerate(self.families):
            baseline = self.best_baseline_of(index)
            if baseline and (family.is_listed or baseline.model == leading.model):
                first += [(index, options) for options in family.arms(baseline)]
                fallbacks += [(index, options) for options in family.fallback_arms(baseline)]
        self._run_arms(first)
        if self._arm_that_is_ahead():
            self.left_out |= {options[0]: NOT_NEEDED for _, options in fallbacks}
        else:
            self._run_arms(fallbacks)

    def _run_arms(self, candidates: Sequence[tuple[int, list[Arm]]]) -> None:
        """Run each family's arm, or a cheaper stand-in, beside the baselines that it needs."""
        to_run: list[Arm] = []

        def needs(index: int, arm: Arm) -> list[Arm]:
            return [*to_run, *self.families[index].controls(arm)]

        for index, options in candidates:
            controls = self.families[index].controls
            if self.limits.runs_all_arms:
                chosen = options[:1]
            else:
                chosen = self._first_that_fits(options, partial(needs, index), not self.arms)
            for arm in chosen:
                self.arms[arm] = index
                self.baselines |= dict.fromkeys(controls(arm), index)
                to_run.extend([*controls(arm), arm])
        self._run_and_retune(to_run, self.limits.first_repeats)

    def _arm_that_is_ahead(self) -> Arm | None:
        leaders = self.board.ranked(self.arms)[:1]
        return next((x for x in leaders if self.board.gain(x, self.best_baseline).gain > 0), None)

    def _try_variants(self) -> None:
        """Try variants of the leading arm, in what is left of the stage of `try_arms`."""
        for leader in self._could_win(self.board.ranked(self.arms)[:1]):
            index = self.arms[leader]
            untried = [x for x in self.families[index].variants(leader) if x not in self.arms]
            self.arms |= dict.fromkeys(self._run_what_fits(untried), index)

    def _tune_leading_arm(self) -> None:
        if leader := self._arm_that_is_ahead():
            index = self.arms[leader]
            if axes := self.families[index].arm_axes(leader):
                self.evaluator.begin_stage("Tuning with synthetic images", TIME_FOR_TUNING_AN_ARM)
                self._tune(self.arms, index, axes)

    def _train_longer(self) -> None:
        """Give an arm and its baseline more steps, without which more images may show no gain."""
        has_folds = self.limits.first_repeats == 1
        time = TIME_FOR_LONGER_TRAINING if has_folds else TIME_FOR_LONGER_TRAINING_WITHOUT_FOLDS
        for arm in self._could_win(self.board.ranked(self.arms)):
            index = self.arms[arm]
            baseline = self.best_baseline_of(index)
            if baseline and (pairs := self.families[index].longer(arm, baseline)):
                self.evaluator.begin_stage("Longer training", time)
                if pair := next(filter(self._fit_in_time, pairs), None):
                    self.arms[pair[0]] = self.baselines[pair[1]] = index
                    self.evaluator.run(pair, self.limits.first_repeats)
                else:
                    self.left_out[pairs[-1][0]] = NO_TIME
                return

    def _could_win(self, arms: Sequence[Arm]) -> list[Arm]:
        def could_win(arm: Arm) -> bool:
            paired = self.board.gain(arm, self.best_baseline)
            if paired.repeats > self.limits.first_repeats:
                return paired.gain > 0
            # The best baseline's first score is the luckiest of many, so it rules out little.
            return paired.gain > -paired.margin(DROPPING_TAIL)

        return list(filter(could_win, arms))

    def _close_runner_up(self) -> list[Arm]:
        """Return the baseline that is nearest to the best, if it is within one standard error."""
        best, *others = self.baselines_to_beat
        behind = {other: self.board.gain(best, other) for other in others}
        nearest = sorted(behind, key=lambda other: behind[other].gain)[:1]
        return [other for other in nearest if behind[other].gain < behind[other].standard_error]

    def _next_round(self, repeats: int) -> list[Arm]:
        """Return the arms and baselines that get this repeat."""
        limits = self.limits
        current = [x for x in self.board.ranked(self.arms) if self.board.repeats(x) == repeats - 1]
        if limits.drops_arms:
            arms, their_baselines = self._could_win(current)[:MAX_ARMS_REPEATED], []
            # Even a losing leader gets a second round, which narrows the gain that is ruled out.
            if not arms and (limits.runs_all_repeats or repeats == limits.first_repeats + 1):
                arms = current[:1]
        else:
            best = map(self.best_baseline_of, dict.fromkeys(self.baselines.values()))
            arms, their_baselines = current, [baseline for baseline in best if baseline]
        self.cut_short |= {arm: CANNOT_WIN for arm in current if arm not in arms}
        if not arms:
            return []
        leaders = [arms[0], self.best_baseline]
        others = [*arms[1:], *their_baselines, *self._close_runner_up()]
        wanted = list(dict.fromkeys(leaders + others))
        chosen = self.evaluator.affordable(wanted, repeats)
        if limits.runs_all_repeats:
            chosen = wanted
        elif chosen[:2] != leaders:  # A repeat is only of use if both leaders get it.
            chosen = []
        self.cut_short |= {arm: NO_TIME for arm in arms if arm not in chosen}
        return chosen

    def _repeat_leaders(self) -> None:
        self.evaluator.begin_stage("Repeats", TIME_FOR_MORE_REPEATS)
        for repeats in range(self.limits.first_repeats + 1, self.limits.max_repeats + 1):
            chosen = self._next_round(repeats)
            if not chosen:
                break
            self._run_and_retune(chosen, repeats)

    def _run_and_retune(self, arms: Sequence[Arm], repeats: int) -> None:
        """Run the arms. If another baseline comes to the top, try its neighbours too."""
        before = self.best_baseline
        self.evaluator.run(arms, repeats)
        if self.best_baseline != before:
            self._tune_baseline(self.baselines[self.best_baseline])

    def _repeat_unbeaten_baselines(self) -> None:
        """Repeat the other baselines, which an arm that beats the best one must also beat."""
        self.evaluator.begin_stage("The other baselines", TIME_FOR_OTHER_BASELINES)
        board = self.board
        requested: set[tuple[Arm, int]] = set()
        while True:
            verdict = self.verdict()
            # The test images may yet settle a gain that is only likely so far.
            if not verdict or verdict.gain.gain <= verdict.gain.standard_error:
                break
            next_repeat = {
                baseline: board.repeats(baseline) + 1
                for baseline in self.baselines_to_beat
                if board.repeats(baseline) < board.repeats(verdict.leader)
                and (baseline, board.repeats(baseline) + 1) not in requested
                and not board.beats(verdict.leader, baseline, self.tail)
            }
            if not next_repeat:
                break
            repeats = min(next_repeat.values())
            wanted = [baseline for baseline in next_repeat if next_repeat[baseline] == repeats]
            requested |= {(baseline, repeats) for baseline in wanted}
            chosen = self.evaluator.affordable(wanted, repeats)
            self.cut_short |= {arm: NO_TIME for arm in wanted if arm not in chosen}
            self._run_and_retune(chosen, repeats)
