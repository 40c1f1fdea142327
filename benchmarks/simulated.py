"""A study's own search and verdict, on simulated classifiers whose true scores are known."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ndtri

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.design import DEFAULT_FOLDS
from gda_lightning.commands.study.plan import MAX_REPEATS
from gda_lightning.commands.study.scoreboard import Scoreboard
from gda_lightning.commands.study.search import Family, Limits, Search
from gda_lightning.data.folds import fold_numbers
from gda_lightning.datamodules import ImageSet
from gda_lightning.metrics.intervals import HeldOut
from gda_lightning.metrics.scores import image_scores

REAL_ONLY = Arm("none", 0, "model", "standard")
ALPHA = 0.05


class UntimedEvaluator:
    """An `Evaluator` with no time limit. `scores` gives an arm's scores in one repeat."""

    def __init__(
        self, images: ImageSet, metric: str = "accuracy", folds: int = DEFAULT_FOLDS
    ) -> None:
        held_out = HeldOut.of(images.labels, images.groups, metric)
        self.board = Scoreboard(held_out, cache(lambda x: fold_numbers(images, folds, x)))

    def scores(self, arm: Arm, repeat: int) -> np.ndarray:
        raise NotImplementedError

    def begin_stage(self, stage: str, time_fraction: float) -> None:
        pass

    def affordable(self, arms: Sequence[Arm], repeats: int) -> list[Arm]:
        return list(arms)

    def run(self, arms: Sequence[Arm], repeats: int) -> None:
        for arm in arms:
            done = self.board.scores.setdefault(arm, [])
            done += [self.scores(arm, repeat) for repeat in range(len(done), repeats)]


def searched(evaluator: UntimedEvaluator, family: Family, repeats: int = MAX_REPEATS) -> Search:
    search = Search(
        evaluator, Limits(ALPHA, 1 if evaluator.board.fold_of(0).any() else 2, repeats), [family]
    )
    search.explore()
    return search


@dataclass(frozen=True)
class World:
    """An image is answered rightly if a sum of normal effects is above 0. Its ease has spread 1.

    With these spreads, two runs of 78% differ on one image in six, as small ResNets do.
    """

    gain: float = 0.0  # of the first arm. If above 0, each further one is a point lower.
    arms: int = 1
    baselines: int = 1  # Each further one is half a point lower.
    repeats: int = MAX_REPEATS
    folds: int = DEFAULT_FOLDS
    counts: tuple[int, ...] = (40,) * 10  # 500 images, less the test images
    group_size: int = 1  # A group's images share their lasting effects.
    by_kind: float = 0.25  # lasting, for an image with and without synthetic data
    by_answer: float = 0.5
    by_run: float = 0.03
    arms_by_run: float | None = None  # if synthetic images change it

    @property
    def metric(self) -> str:
        return "accuracy" if len(set(self.counts)) == 1 else "balanced_accuracy"


class SimulatedEvaluator(UntimedEvaluator):
    def __init__(self, world: World, rng: np.random.Generator) -> None:
        self.labels = np.repeat(range(len(world.counts)), world.counts)
        self.groups = np.arange(len(self.labels)) // world.group_size
        images = ImageSet(np.zeros((len(self.labels), 1, 1), np.uint8), self.labels)
        super().__init__(
            images.named(None, self.groups if world.group_size > 1 else None),
            world.metric,
            world.folds,
        )
        self.world, self.rng = world, rng
        self.lasting = cache(lambda _: rng.normal(size=self.groups.max() + 1)[self.groups])

    def scores(self, arm: Arm, repeat: int) -> np.ndarray:
        world, rng, labels = self.world, self.rng, self.labels
        accuracy = 0.78 - 0.005 * arm.overrides.get("rank", 0)
        if arm.m_G:
            accuracy += world.gain - 0.01 * (arm.m_G - 1) * (world.gain > 0)
        total = self.lasting("ease") + rng.normal(0, world.by_answer, len(labels))
        total += world.by_kind * (self.lasting(bool(arm.m_G)) + self.lasting(arm) / 2)
        by_run = (arm.m_G and world.arms_by_run) or world.by_run
        total += rng.normal(0, by_run, DEFAULT_FOLDS)[self.board.fold_of(repeat)]
        spread = np.sqrt(1 + 1.25 * world.by_kind**2 + world.by_answer**2 + by_run**2)
        right = total + ndtri(accuracy) * spread > 0
        if world.metric == "accuracy":
            return 1.0 * right
        answers = np.eye(len(world.counts))[(labels + ~right) % len(world.counts)]
        return image_scores(world.metric, answers, labels)


def simulated_search(world: World, rng: np.random.Generator) -> Search:
    others = [REAL_ONLY.with_keys({"rank": x}) for x in range(1, world.baselines)]
    arms = [[REAL_ONLY._replace(generator="generator", m_G=x + 1)] for x in range(world.arms)]
    family = Family([REAL_ONLY], [lambda _: others], lambda _: arms)
    return searched(SimulatedEvaluator(world, rng), family, world.repeats)


def helps(search: Search) -> bool:
    verdict = search.verdict()
    return verdict is not None and verdict.word == "helps"
