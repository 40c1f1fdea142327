"""Chooses what a study runs next, from the scores so far and the time that is left.

The search drops an arm when time runs out or the arm can no longer win. It never stops because an
arm has just become significant, which would raise the rate of false verdicts.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.scoreboard import Scoreboard, Verdict, judge

Axis = Callable[[Arm], list[Arm]]  # It gives an arm's neighbours in one hyperparameter.
# Each stage may take this fraction of the time that is left when it starts.
TIME_FOR_TUNING = 0.35
TIME_FOR_FIRST_REPEATS = 0.3
TIME_FOR_MORE_REPEATS = 0.65
TIME_FOR_OTHER_BASELINES = 0.85
MAX_GAIN_FROM_TUNING = 0.08  # A model that is surely further behind than this is not tuned.
MAX_BENEFIT_OF_DOUBT = 0.1  # However noisy its score, a model is not taken to be better by more.
DROPPING_TAIL = 0.05
MAX_ARMS_REPEATED = 2


class Reason(NamedTuple):
    """Why work was left out. Code looks at `cause`, and people read `text`."""

    cause: str  # One of "time", "behind", "unusable" and "failed".
    text: str


NO_TIME = Reason("time", "there was no time for it")
TIME_ONLY_FOR_SMALLER = Reason("time", "there was time only for a smaller one")
CANNOT_WIN = Reason("behind", "it could no longer win")


class Evaluator(Protocol):
    """Trains arms, puts their scores on the board, and keeps the time."""

    board: Scoreboard

    def begin_stage(self, stage: str, time_fraction: float) -> None:
        """Start a stage that may take this fraction of the time that is left."""

    def affordable(self, arms: Sequence[Arm], repeats: int) -> list[Arm]:
        """Return the arms that the stage has time to bring to so many repeats, taken in order."""

    def run(self, arms: Sequence[Arm], repeats: int) -> None:
        """Bring each arm to so many repeats, unless its trials fail."""


@dataclass(frozen=True)
class Family:
    """The arms that a study may try with one model and the keys that the user fixed.

    Attributes:
        starts: The first baseline, and then ever cheaper stand-ins for it.
        axes: The hyperparameters along which the baseline is tuned.
        arms: Gives the synthetic arms on a baseline, each followed by its cheaper stand-ins.
        variants: Gives further arms like one of those, the most promising first.
        is_listed: Whether the user asked for the model, so that it gets arms even if it is behind.
        time_fraction: The fraction of the remaining time that the first baseline may take.
    """

    starts: Sequence[Arm]
    axes: Sequence[Axis]
    arms: Callable[[Arm], list[list[Arm]]]
    variants: Callable[[Arm], list[Arm]] = lambda _: []
    is_listed: bool = False
    time_fraction: float = 1.0


@dataclass(frozen=True)
class Limits:
    """Limits of the search. A `runs_*` flag forces that work even when the time budget is spent.

    Attributes:
        alpha: The chance of recommending an arm when none helps.
        first_repeats: The repeats that every arm gets.
        max_repeats: The repeats that the leading arms may reach.
        drops_arms: Whether an arm that cannot win gets no further repeats.
    """

    alpha: float
    first_repeats: int
    max_repeats: int
    runs_listed_models: bool = False
    runs_all_arms: bool = False
    runs_all_repeats: bool = False
    drops_arms: bool = True


@dataclass
class Search:
    """The arms that have been tried so far, and the stages that add to them.

    Attributes:
        baselines: Each baseline that was tried, with the index of its family.
        arms: Each synthetic arm that was tried, with the index of its family.
        left_out: The arms that never ran.
        cut_short: The arms that ran, but got no tuning or no further repeats.
    """

    evaluator: Evaluator
    limits: Limits
    families: Sequence[Family]
    baselines: dict[Arm, int] = field(default_factory=dict)
    arms: dict[Arm, int] = field(default_factory=dict)
    left_out: dict[Arm, Reason] = field(default_factory=dict)
    cut_short: dict[Arm, Reason] = field(default_factory=dict)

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

    def verdict(self) -> Verdict | None:
        """Judge the arms so far. There is no verdict without both a baseline and an arm."""
        if not self.baselines_to_beat or not self.board.ranked(self.arms):
            return None
        return judge(self.board, list(self.arms), self.baselines_to_beat, self.tail)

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
        self._repeat_leaders()
        self._repeat_unbeaten_baselines()

    def _first_that_fits(
        self, options: Sequence[Arm], after: Sequence[Arm], is_required: bool
    ) -> list[Arm]:
        """Return the first option that has time to run `after` those arms.

        If none has, return the cheapest where one is required, and otherwise nothing.
        """
        for option in options:
            if option in self.evaluator.affordable([*after, option], self.limits.first_repeats):
                break
        else:
            if not is_required:
                self.left_out[options[0]] = NO_TIME
                return []
        if option != options[0]:
            self.left_out[options[0]] = TIME_ONLY_FOR_SMALLER
        return [option]

    def find_baseline(self) -> None:
        """Run each family's first baseline, and tune those that could come out best."""
        limits = self.limits
        for index, family in enumerate(self.families):
            stage = f"Real images, {family.starts[0].model}"
            self.evaluator.begin_stage(stage, family.time_fraction)
            is_asked_for = family.is_listed or len(self.families) == 1
            must_run = is_asked_for and limits.runs_listed_models
            if must_run and (limits.runs_all_arms or limits.runs_all_repeats):
                starts = [family.starts[0]]
            else:
                is_required = must_run or not self.baselines_to_beat
                starts = self._first_that_fits(family.starts, [], is_required)
            self.baselines |= dict.fromkeys(starts, index)
            self.evaluator.run(starts, limits.first_repeats)

        self.evaluator.begin_stage("Tuning on real images", TIME_FOR_TUNING)
        for start in self.board.ranked(self.baselines):
            index = self.baselines[start]
            behind = self.board.gain(self.best_baseline, start)
            doubt = min(behind.margin(limits.alpha), MAX_BENEFIT_OF_DOUBT)
            if behind.gain - doubt > MAX_GAIN_FROM_TUNING and not self.families[index].is_listed:
                text = f"it was {100 * behind.gain:.0f} points behind"
                self.cut_short[start] = Reason("behind", text)
            else:
                self._tune(index)

    def _tune(self, family: int) -> None:
        """Step along each axis in turn, until the best baseline has only worse neighbours."""
        while True:
            before = self.best_baseline_of(family)
            for axis in self.families[family].axes:
                best = self.best_baseline_of(family)
                assert best
                untried = [arm for arm in dict.fromkeys(axis(best)) if arm not in self.baselines]
                self.baselines |= dict.fromkeys(self._run_what_fits(untried), family)
            if self.best_baseline_of(family) == before:
                break

    def _run_what_fits(self, wanted: Sequence[Arm]) -> list[Arm]:
        chosen = self.evaluator.affordable(wanted, self.limits.first_repeats)
        self.left_out |= {arm: NO_TIME for arm in wanted if arm not in chosen}
        self.evaluator.run(chosen, self.limits.first_repeats)
        return chosen

    def try_arms(self) -> None:
        """Add synthetic images to the best baseline of the leading model and of each listed one."""
        self.evaluator.begin_stage("Synthetic images", TIME_FOR_FIRST_REPEATS)
        leading_model = self.best_baseline.model
        for index, family in enumerate(self.families):
            baseline = self.best_baseline_of(index)
            if not baseline or not (family.is_listed or baseline.model == leading_model):
                continue
            for options in family.arms(baseline):
                if self.limits.runs_all_arms:
                    chosen = options[:1]
                else:
                    chosen = self._first_that_fits(options, list(self.arms), not self.arms)
                self.arms |= dict.fromkeys(chosen, index)
        self.evaluator.run(list(self.arms), self.limits.first_repeats)

    def _try_variants(self) -> None:
        """Try variants of the leading arm, in what is left of the stage of `try_arms`."""
        for leader in self._could_win(self.board.ranked(self.arms)[:1]):
            index = self.arms[leader]
            untried = [x for x in self.families[index].variants(leader) if x not in self.arms]
            self.arms |= dict.fromkeys(self._run_what_fits(untried), index)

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
            self._tune(self.baselines[self.best_baseline])

    def _repeat_unbeaten_baselines(self) -> None:
        """Repeat the other baselines, which an arm that beats the best one must also beat."""
        self.evaluator.begin_stage("The other baselines", TIME_FOR_OTHER_BASELINES)
        board = self.board
        requested: set[tuple[Arm, int]] = set()
        while True:
            verdict = self.verdict()
            if not verdict or not board.beats(verdict.best, verdict.baseline, self.tail):
                break
            next_repeat = {
                baseline: board.repeats(baseline) + 1
                for baseline in self.baselines_to_beat
                if board.repeats(baseline) < board.repeats(verdict.best)
                and (baseline, board.repeats(baseline) + 1) not in requested
                and not board.beats(verdict.best, baseline, self.tail)
            }
            if not next_repeat:
                break
            repeats = min(next_repeat.values())
            wanted = [baseline for baseline in next_repeat if next_repeat[baseline] == repeats]
            requested |= {(baseline, repeats) for baseline in wanted}
            chosen = self.evaluator.affordable(wanted, repeats)
            self.cut_short |= {arm: NO_TIME for arm in wanted if arm not in chosen}
            self._run_and_retune(chosen, repeats)
