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
    """Simulated classifiers, which get an image right if a sum of normal effects is above 0.

    The image's own difficulty has a standard deviation (sd) of 1. With the default sds, two runs
    of 78% accuracy differ on one image in six, as small ResNets do.

    Attributes:
        gain: The first arm's true gain. If it is positive, each further arm is a point lower.
        baselines: Their number. Each further one is half a point lower.
        counts: Each class's images. The default is 500 images, less the test images.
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
    group_size: int = 1
    arm_sd: float = 0.25
    prediction_sd: float = 0.5
    run_sd: float = 0.03
    synthetic_run_sd: float | None = None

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
        self.fixed_effect = cache(lambda _: rng.normal(size=self.groups.max() + 1)[self.groups])

    def scores(self, arm: Arm, repeat: int) -> np.ndarray:
        world, rng, labels = self.world, self.rng, self.labels
        accuracy = 0.78 - 0.005 * arm.overrides.get("rank", 0)
        if arm.m_G:
            accuracy += world.gain - 0.01 * (arm.m_G - 1) * (world.gain > 0)
        total = self.fixed_effect("difficulty") + rng.normal(0, world.prediction_sd, len(labels))
        total += world.arm_sd * (self.fixed_effect(bool(arm.m_G)) + self.fixed_effect(arm) / 2)
        run_sd = (arm.m_G and world.synthetic_run_sd) or world.run_sd
        total += rng.normal(0, run_sd, DEFAULT_FOLDS)[self.board.fold_of(repeat)]
        spread = np.sqrt(1 + 1.25 * world.arm_sd**2 + world.prediction_sd**2 + run_sd**2)
        right = total + ndtri(accuracy) * spread > 0
        if world.metric == "accuracy":
            return 1.0 * right
        probabilities = np.eye(len(world.counts))[(labels + ~right) % len(world.counts)]
        return image_scores(world.metric, probabilities, labels)


def simulated_search(world: World, rng: np.random.Generator) -> Search:
    others = [REAL_ONLY.with_keys({"rank": x}) for x in range(1, world.baselines)]
    arms = [[REAL_ONLY._replace(generator="generator", m_G=x + 1)] for x in range(world.arms)]
    family = Family([REAL_ONLY], [lambda _: others], lambda _: arms)
    return searched(SimulatedEvaluator(world, rng), family, world.repeats)


def helps(search: Search) -> bool:
    verdict = search.verdict()
    return verdict is not None and verdict.word == "helps"
