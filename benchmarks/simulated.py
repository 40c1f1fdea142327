"""A study's own search and verdict, on simulated classifiers whose true scores are known."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import ceil

import numpy as np
from scipy.special import ndtri

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.design import DEFAULT_FOLDS
from gda_lightning.commands.study.plan import MAX_REPEATS
from gda_lightning.commands.study.scoreboard import Scoreboard
from gda_lightning.commands.study.search import Search
from gda_lightning.commands.study.search_space import Family, Limits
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
        self.test_board: Scoreboard | None = None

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
    """Simulated classifiers, which get an image right if a sum of normal effects is above 0.

    The image's own difficulty has a standard deviation (sd) of 1. With the default sds, two runs
    of 78% accuracy differ on one image in six, as small ResNets do.

    Attributes:
        gain: The first arm's true gain. If it is positive, each further arm is a point lower.
        baselines: Their number. Each further one is half a point lower.
        counts: Each class's images. The default is 500 images, less the test images.
        test_images: The test images of each class, as a fraction of its `counts`.
        group_size: The images in a group, which share their fixed effects.
        arm_sd: For an image's fixed effect in an arm, which is the same in every repeat.
        prediction_sd: For the noise of each single prediction.
        run_sd: For the effect that a run has on all of its predictions.
        synthetic_run_sd: The same for runs with synthetic images, if it differs.
    """

    gain: float = 0.0
    arms: int = 1
    baselines: int = 1
    repeats: int = MAX_REPEATS
    folds: int = DEFAULT_FOLDS
    counts: tuple[int, ...] = (40,) * 10
    test_images: float = 0.25
    group_size: int = 1
    arm_sd: float = 0.25
    prediction_sd: float = 0.5
    run_sd: float = 0.03
    synthetic_run_sd: float | None = None

    @property
    def metric(self) -> str:
        return "accuracy" if len(set(self.counts)) == 1 else "balanced_accuracy"

    def run_sd_of(self, arm: Arm) -> float:
        return (arm.m_G and self.synthetic_run_sd) or self.run_sd


class SimulatedSplit:
    """The validation or the test images of a world."""

    def __init__(self, world: World, counts: Sequence[int], rng: np.random.Generator) -> None:
        self.world, self.rng = world, rng
        labels = np.repeat(range(len(counts)), counts)
        groups = np.arange(len(labels)) // world.group_size
        images = ImageSet(np.zeros((len(labels), 1, 1), np.uint8), labels)
        self.images = images.named(None, groups if world.group_size > 1 else None)
        self.fixed_effect = cache(lambda _: rng.normal(size=groups.max() + 1)[groups])

    def scores(self, arm: Arm, run_effect: np.ndarray) -> np.ndarray:
        world, labels = self.world, self.images.labels
        accuracy = 0.78 - 0.005 * arm.overrides.get("rank", 0)
        if arm.m_G:
            accuracy += world.gain - 0.01 * (arm.m_G - 1) * (world.gain > 0)
        total = self.fixed_effect("difficulty") + run_effect
        total += self.rng.normal(0, world.prediction_sd, len(labels))
        total += world.arm_sd * (self.fixed_effect(bool(arm.m_G)) + self.fixed_effect(arm) / 2)
        variance = 1 + 1.25 * world.arm_sd**2 + world.prediction_sd**2 + world.run_sd_of(arm) ** 2
        right = total + ndtri(accuracy) * np.sqrt(variance) > 0
        if world.metric == "accuracy":
            return 1.0 * right
        probabilities = np.eye(len(world.counts))[(labels + ~right) % len(world.counts)]
        return image_scores(world.metric, probabilities, labels)


class SimulatedEvaluator(UntimedEvaluator):
    """A run that is lucky on its validation fold is as lucky on the test images."""

    def __init__(self, world: World, rng: np.random.Generator) -> None:
        self.world, self.rng = world, rng
        self.validation = SimulatedSplit(world, world.counts, rng)
        super().__init__(self.validation.images, world.metric, world.folds)
        self.test = SimulatedSplit(world, [ceil(world.test_images * x) for x in world.counts], rng)
        held_out = HeldOut.of(self.test.images.labels, self.test.images.groups, world.metric)
        self.test_board = Scoreboard.without_folds(held_out)

    def scores(self, arm: Arm, repeat: int) -> np.ndarray:
        effects = self.rng.normal(0, self.world.run_sd_of(arm), self.world.folds)
        self.test_board.scores.setdefault(arm, []).extend(self.test.scores(arm, x) for x in effects)
        return self.validation.scores(arm, effects[self.board.fold_of(repeat)])


def simulated_search(world: World, rng: np.random.Generator) -> Search:
    others = [REAL_ONLY.with_keys({"rank": x}) for x in range(1, world.baselines)]
    arms = [[REAL_ONLY._replace(generator="generator", m_G=x + 1)] for x in range(world.arms)]
    family = Family([REAL_ONLY], [lambda _: others], lambda _: arms)
    return searched(SimulatedEvaluator(world, rng), family, world.repeats)


def helps(search: Search) -> bool:
    verdict = search.verdict(search.evaluator.test_board)
    return verdict is not None and verdict.word == "helps"
