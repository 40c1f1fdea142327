"""Tests the three findings of the GDA paper's Table 2 on a grid's test scores."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.intervals import REPORTED_TAIL, Interval
from gda_lightning.commands.study.scoreboard import Scoreboard
from gda_lightning.store.results import INLINE

GANS = ("cdcgan", "stylegan2_ada")
# Each finding has its generators, its augmentation, and whether the paper saw a gain.
FINDINGS = {
    "GANs help when the classifier overfits": (GANS, "none", True),
    "GANs stop helping under standard augmentation": (GANS, "standard", False),
    "Diffusion helps even then": (("edm",), "standard", True),
}


@dataclass(frozen=True)
class Point:
    m_G: int
    gain: Interval = field(metadata=INLINE)


@dataclass(frozen=True)
class Curve:
    """One generator's test gains over its baseline, with 95% intervals.

    Attributes:
        recipe: The model and the budget, in words.
        gain: The mean gain over all m_G, so that no size is picked afterwards.
        finding: The paper's finding that the curve bears on, if any.
        appears: Whether the finding holds. It is None if the interval leaves that open.
    """

    generator: str
    augment: str
    recipe: str
    points: list[Point]
    gain: Interval = field(metadata=INLINE)
    finding: str | None
    appears: bool | None


def _recipe(arm: Arm) -> str:
    words = [f"{value} {name}" for name, value in arm.overrides.items()]
    return ", ".join([arm.model, *words])


def _curve(board: Scoreboard, arms: list[Arm]) -> Curve:
    first, baseline = arms[0], arms[0].baseline
    mean = board.contrast({baseline: -1.0} | dict.fromkeys(arms, 1 / len(arms)))
    finding = appears = None
    for name, (generators, augment, helps) in FINDINGS.items():
        if first.generator in generators and first.augment == augment:
            finding = name
            if abs(mean.gain) > mean.margin(REPORTED_TAIL):
                appears = (mean.gain > 0) == helps
    points = [Point(x.m_G, board.gain(x, baseline).interval(REPORTED_TAIL)) for x in arms]
    gain = mean.interval(REPORTED_TAIL)
    return Curve(first.generator, first.augment, _recipe(first), points, gain, finding, appears)


def curves(test_board: Scoreboard, arms: Iterable[Arm]) -> list[Curve]:
    by_curve = defaultdict(list)
    for arm in arms:
        if arm.m_G and test_board.repeats(arm.baseline):
            by_curve[arm.without_size].append(arm)
    return [_curve(test_board, sorted(of_curve)) for of_curve in by_curve.values()]
