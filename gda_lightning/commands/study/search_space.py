"""What a study's search is given: the arms that it may try, its limits, and a way to run them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.scoreboard import Scoreboard

Axis = Callable[[Arm], list[Arm]]  # It gives an arm's neighbours in one hyperparameter.
TIME_FOR_FIRST_ARMS = 0.3


class Reason(NamedTuple):
    """Why work was left out. Code looks at `cause`, and people read `text`."""

    cause: str  # One of "time", "behind", "unusable" and "failed".
    text: str


NO_TIME = Reason("time", "there was no time for it")
TIME_ONLY_FOR_SMALLER = Reason("time", "there was time only for a smaller one")
NOT_NEEDED = Reason("behind", "a source with outside information was ahead")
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
        fallback_arms: Gives more of those, which run only if none of the first is ahead.
        controls: Gives the baselines that have to run beside an arm, for a fair comparison.
        variants: Gives further arms like one of those, the most promising first.
        arm_axes: Gives the hyperparameters along which an arm that is ahead is tuned.
        longer: Gives an arm and its baseline with more steps, the longest first.
        is_listed: Whether the user asked for the model, so that it gets arms even if it is behind.
        time_fraction: The fraction of the remaining time that the first baseline may take.
        time_for_arms: The fraction that the first arms may take.
    """

    starts: Sequence[Arm]
    axes: Sequence[Axis]
    arms: Callable[[Arm], list[list[Arm]]]
    fallback_arms: Callable[[Arm], list[list[Arm]]] = lambda _: []
    controls: Callable[[Arm], list[Arm]] = lambda _: []
    variants: Callable[[Arm], list[Arm]] = lambda _: []
    arm_axes: Callable[[Arm], list[Axis]] = lambda _: []
    longer: Callable[[Arm, Arm], list[list[Arm]]] = lambda *_: []
    is_listed: bool = False
    time_fraction: float = 1.0
    time_for_arms: float = TIME_FOR_FIRST_ARMS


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
