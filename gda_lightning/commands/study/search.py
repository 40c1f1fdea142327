"""What a tuned study runs next, from the scores so far and the time that is left.

It stops for want of time or of hope, and never because an arm has just become significant,
which would raise the rate of false verdicts.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.scoreboard import FairVerdict, Scoreboard, judge_fairly

Axis = Callable[[Arm], list[Arm]]  # An arm's neighbours in one setting.
# Each stage's share of the time that is left when it starts.
FOR_TUNING, FOR_FIRST_LOOKS, FOR_REPEATS, FOR_RIVALS = 0.35, 0.3, 0.65, 0.85
MOST_FROM_TUNING = 0.08  # A model that is further behind is not tuned.
MOST_ARMS_REPEATED = 2
NO_TIME, NO_HOPE = "there was no time for it", "it could no longer win"


class Bench(Protocol):
    """Trains arms and keeps the time."""

    board: Scoreboard

    def begin(self, stage: str, share: float) -> None:
        """Start a stage that may take this share of the time that is left."""

    def affordable(self, arms: Sequence[Arm], repeats: int) -> list[Arm]:
        """Those that the stage has time to bring to so many repeats. The first come first."""

    def run(self, arms: Sequence[Arm], repeats: int) -> None:
        """Bring each to so many repeats, unless its cells fail."""


@dataclass(frozen=True)
class Family:
    """One model, with whatever keys the user fixed.

    Attributes:
        starts: Its first baseline, and then cheaper stand-ins for it.
        arms: The synthetic arms on a baseline. Each comes with cheaper stand-ins, too.
        variants: Further arms like one of those, the most promising first.
        is_listed: Whether the user asked for it, so that it gets arms even if it is behind.
        share: Of the time that is left, for its first baseline.
    """

    starts: Sequence[Arm]
    axes: Sequence[Axis]
    arms: Callable[[Arm], list[list[Arm]]]
    variants: Callable[[Arm], list[Arm]] = lambda _: []
    is_listed: bool = False
    share: float = 1.0


@dataclass(frozen=True)
class Rules:
    """Those that start with `runs` hold whatever the time. The repeats are the leaders'."""

    alpha: float
    first_repeats: int
    most_repeats: int
    runs_listed_models: bool = False
    runs_all_arms: bool = False
    runs_all_repeats: bool = False
    drops_arms: bool = True


@dataclass
class Search:
    bench: Bench
    rules: Rules
    families: Sequence[Family]
    # The values are the family's place in `families`.
    baselines: dict[Arm, int] = field(default_factory=dict)
    arms: dict[Arm, int] = field(default_factory=dict)
    left_out: dict[Arm, str] = field(default_factory=dict)
    cut_short: dict[Arm, str] = field(default_factory=dict)

    @property
    def board(self) -> Scoreboard:
        return self.bench.board

    @property
    def tail(self) -> float:
        return self.rules.alpha / max(1, len(self.arms))

    def best_of(self, family: int) -> Arm | None:
        mine = (arm for arm, place in self.baselines.items() if place == family)
        return next(iter(self.board.ranked(mine)), None)

    @property
    def rivals(self) -> list[Arm]:
        """The baselines, best first, but for any that was given other real images than the arms."""
        sizes = {arm.overrides.get("mS") for arm in self.arms} or {None}
        alike = [arm for arm in self.baselines if arm.overrides.get("mS") in sizes]
        return self.board.ranked(alike or self.baselines)

    def verdict(self) -> FairVerdict | None:
        if not self.rivals or not self.board.ranked(self.arms):
            return None
        return judge_fairly(self.board, list(self.arms), self.rivals, self.tail)

    def _pick(self, options: Sequence[Arm], after: Sequence[Arm], needed: bool) -> list[Arm]:
        """The first option that fits beside `after`. If one is needed, at worst the cheapest."""
        for option in options:
            if option in self.bench.affordable([*after, option], self.rules.first_repeats):
                break
        else:
            if not needed:
                self.left_out[options[0]] = NO_TIME
                return []
        if option != options[0]:
            self.left_out[options[0]] = "there was time only for a smaller one"
        return [option]

    def run_fixed_arms(self) -> None:
        """Run each family's first baseline and its arms, all at once and with every repeat."""
        self.bench.begin("Study", 1)
        in_order = []
        for place, family in enumerate(self.families):
            baseline = family.starts[0]
            arms = [options[0] for options in family.arms(baseline)]
            self.baselines[baseline] = place
            self.arms |= dict.fromkeys(arms, place)
            in_order += [baseline, *arms]
        self.bench.run(in_order, self.rules.most_repeats)

    def find_baseline(self) -> None:
        for place, family in enumerate(self.families):
            self.bench.begin(f"Real images, {family.starts[0].model}", family.share)
            is_asked_for = family.is_listed or len(self.families) == 1
            must_run = is_asked_for and self.rules.runs_listed_models
            if must_run and (self.rules.runs_all_arms or self.rules.runs_all_repeats):
                starts = [family.starts[0]]
            else:
                starts = self._pick(family.starts, [], needed=must_run or not self.rivals)
            self.baselines |= dict.fromkeys(starts, place)
            self.bench.run(starts, self.rules.first_repeats)
        self.bench.begin("Tuning on real images", FOR_TUNING)
        for start in self.board.ranked(self.baselines):
            place = self.baselines[start]
            behind = self.board.gain(self.rivals[0], start)
            hopeless = behind.gain - min(behind.margin(self.rules.alpha), 0.1) > MOST_FROM_TUNING
            if hopeless and not self.families[place].is_listed:
                self.cut_short[start] = f"it was {100 * behind.gain:.0f} points behind"
            else:
                self._tune(place)

    def _tune(self, place: int) -> None:
        """A step along each axis in turn, until the best has only worse neighbours."""
        before = None
        while before != (before := self.best_of(place)):
            for axis in self.families[place].axes:
                best = self.best_of(place)
                assert best
                wanted = [arm for arm in dict.fromkeys(axis(best)) if arm not in self.baselines]
                self.baselines |= dict.fromkeys(self._run_what_fits(wanted), place)

    def _run_what_fits(self, wanted: Sequence[Arm]) -> list[Arm]:
        chosen = self.bench.affordable(wanted, self.rules.first_repeats)
        self.left_out |= {arm: NO_TIME for arm in wanted if arm not in chosen}
        self.bench.run(chosen, self.rules.first_repeats)
        return chosen

    def proposed_arms(self) -> list[tuple[int, list[Arm]]]:
        """On the best baseline of each family that has the leading model, or is listed."""
        leading = self.rivals[0].model if self.rivals else None
        return [
            (place, options)
            for place, family in enumerate(self.families)
            if (best := self.best_of(place)) and (family.is_listed or best.model == leading)
            for options in family.arms(best)
        ]

    def try_arms(self, proposed: Sequence[tuple[int, list[Arm]]]) -> None:
        self.bench.begin("Synthetic images", FOR_FIRST_LOOKS)
        for place, options in proposed:
            if self.rules.runs_all_arms:
                self.arms[options[0]] = place
            else:
                chosen = self._pick(options, list(self.arms), needed=not self.arms)
                self.arms |= dict.fromkeys(chosen, place)
        self.bench.run(list(self.arms), self.rules.first_repeats)

    def try_variants(self) -> None:
        """Of the leading arm, within what is left of the same stage."""
        for leader in self._hopeful(self.board.ranked(self.arms)[:1]):
            wanted = [
                x for x in self.families[self.arms[leader]].variants(leader) if x not in self.arms
            ]
            self.arms |= dict.fromkeys(self._run_what_fits(wanted), self.arms[leader])

    def _hopeful(self, arms: Sequence[Arm]) -> list[Arm]:
        """The best baseline's first score is the luckiest of many, so one look rules out little."""
        gains = {arm: self.board.gain(arm, self.rivals[0]) for arm in arms}
        return [
            arm
            for arm, found in gains.items()
            if found.gain > (0 if found.seeds > self.rules.first_repeats else -found.margin(0.05))
        ]

    def _next_round(self, repeats: int) -> list[Arm]:
        """Who gets this repeat. The leading arm and the best baseline get it together, or none."""
        rules, rivals = self.rules, self.rivals
        current = [x for x in self.board.ranked(self.arms) if self.board.repeats(x) == repeats - 1]
        if not current:
            return []
        if rules.drops_arms:
            hopeful = self._hopeful(current)
            # A second look narrows what "no clear effect" rules out.
            goes_on = rules.runs_all_repeats or repeats == rules.first_repeats + 1
            arms = hopeful[:MOST_ARMS_REPEATED] or current[:goes_on]
            own = []
        else:
            arms, own = current, [self.best_of(x) for x in dict.fromkeys(self.baselines.values())]
        self.cut_short |= {arm: NO_HOPE for arm in current if arm not in arms}
        if not arms:
            return []
        behind = {x: self.board.gain(rivals[0], x) for x in rivals[1:]}
        nearest = sorted(behind, key=lambda x: behind[x].gain)[:1]
        close = [x for x in nearest if behind[x].gain < behind[x].se]
        wanted = [*dict.fromkeys([arms[0], rivals[0], *arms[1:], *filter(None, own), *close])]
        chosen = self.bench.affordable(wanted, repeats)
        if rules.runs_all_repeats:
            chosen = wanted
        elif chosen[:2] != wanted[:2]:
            chosen = []
        self.cut_short |= {arm: NO_TIME for arm in arms if arm not in chosen}
        return chosen

    def repeat(self) -> None:
        self.bench.begin("Repeats", FOR_REPEATS)
        for repeats in range(self.rules.first_repeats + 1, self.rules.most_repeats + 1):
            if not (chosen := self._next_round(repeats)):
                return
            self._run_and_widen(chosen, repeats)

    def _run_and_widen(self, arms: Sequence[Arm], repeats: int) -> None:
        """More repeats may bring another baseline to the top, which may lie at an edge."""
        before = self.rivals[0]
        self.bench.run(arms, repeats)
        if self.rivals[0] != before:
            self._tune(self.baselines[self.rivals[0]])

    def meet_rivals(self) -> None:
        """An arm that beats the best baseline must beat the others, whose scores are rougher."""
        self.bench.begin("The other baselines", FOR_RIVALS)
        board, asked = self.board, set[tuple[Arm, int]]()
        while (found := self.verdict()) and board.beats(found.best, found.baseline, self.tail):
            unbeaten = {
                rival: board.repeats(rival) + 1
                for rival in self.rivals
                if board.repeats(rival) < board.repeats(found.best)
                and (rival, board.repeats(rival) + 1) not in asked
                and not board.beats(found.best, rival, self.tail)
            }
            if not unbeaten:
                return
            repeats = min(unbeaten.values())
            wanted = [rival for rival in unbeaten if unbeaten[rival] == repeats]
            asked |= {(rival, repeats) for rival in wanted}
            chosen = self.bench.affordable(wanted, repeats)
            self.cut_short |= {arm: NO_TIME for arm in wanted if arm not in chosen}
            self._run_and_widen(chosen, repeats)
