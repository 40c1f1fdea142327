"""Checks a study's verdict, and its estimate of what more labels gain, against a known truth.

    python benchmarks/run.py verdicts simulated
    python benchmarks/run.py verdicts linear $FASHION [draws]

`linear` puts a quick classifier under the study's search. It takes disjoint draws of Fashion-MNIST,
and the truth from its test images.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from common import print_table
from simulated import REAL_ONLY, UntimedEvaluator, World, helps, searched, simulated_search

from gda_lightning.commands.study import more_labels
from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.scoreboard import Evidence
from gda_lightning.commands.study.search_space import Family
from gda_lightning.data.sources.public_sets import read_public_set
from gda_lightning.datamodules import ImageSet

TRIALS = 300
ONE_SPLIT = {"arms": 4, "baselines": 8, "repeats": 3, "folds": 1, "counts": (100,) * 10}
WORLDS = {
    "1 arm, 1 baseline": {},
    "4 arms, 8 baselines": {"arms": 4, "baselines": 8},
    "the same, with 3 repeats": {"arms": 4, "baselines": 8, "repeats": 3},
    "1 arm, 1 repeat": {"repeats": 1},
    "one split of 1,000, 3 repeats": ONE_SPLIT,
    "noisy runs": {"run_sd": 0.15},
    "1,000 test images": {"arms": 4, "baselines": 8, "test_images": 2.5},
    "40 groups of 10": {"group_size": 10},
    "classes of 300, 70, 20 and 10": {"counts": (300, 70, 20, 10)},
}
DRAW = 500
FOLDED = 400  # A study keeps a fifth of a draw for testing.
IN_A_FOLD = 267  # Each of three folds trains on this many.
SPARE = 10_000  # The last training images stand in for a perfect generator.
FEATURES = 400
FURTHER_REAL = 500
PENALTIES = [float(f"{x}e{power}") for power in range(-8, 1) for x in (1, 3)] + [10.0]


def simulated() -> None:
    rng, rows = np.random.default_rng(0), []
    for name, keys in WORLDS.items():
        worlds = World(0.0, **keys), World(0.04, **keys)
        rates = (np.mean([helps(simulated_search(x, rng)) for _ in range(TRIALS)]) for x in worlds)
        rows.append([name, *(f"{rate:.1%}" for rate in rates)])
    print_table([f"{TRIALS} studies of 500 images", "No gain", "A gain of 4 points"], rows)


def _halved(images: ImageSet) -> ImageSet:
    pixels = images.images.reshape(-1, 14, 2, 14, 2).mean((2, 4)).round()
    return ImageSet(pixels.astype(np.uint8), images.labels)


def _fashion(path: str) -> tuple[list[ImageSet], ImageSet, ImageSet]:
    """Return the draws, the spare images and the test images, at 14 pixels."""
    parts = read_public_set("fashion_mnist", Path(path), Path())
    assert parts.test
    train = _halved(parts.train)
    draws = [train.subset(slice(x, x + DRAW)) for x in range(0, len(train) - SPARE, DRAW)]
    return draws, train.subset(slice(-SPARE, None)), _halved(parts.test)


class LinearEvaluator(UntimedEvaluator):
    """Ridge regression on random features, which each run draws afresh."""

    def __init__(self, images: ImageSet, spare: ImageSet, rng: np.random.Generator) -> None:
        super().__init__(images)
        self.images, self.spare, self.rng = images, spare, rng

    def right(self, arm: Arm, real: ImageSet, held_out: ImageSet) -> np.ndarray:
        rng, weights = self.rng, self.rng.standard_normal((14 * 14, FEATURES), np.float32) / 14

        def features(images: ImageSet) -> np.ndarray:
            pixels = images.images.reshape(len(images), -1).astype(np.float32) / 255 - 0.3
            return np.maximum(pixels @ weights, 0)

        real = real.subset(
            rng.permutation(len(real))[: round(arm.overrides.get("share", 1) * len(real))]
        )
        source = self.spare if arm.generator == "further_real" else real
        sets = [real, source.subset(rng.choice(len(source), arm.m_G))][: 1 + bool(arm.m_G)]
        x, labels = np.concatenate([*map(features, sets)]), np.concatenate([x.labels for x in sets])
        penalty = arm.overrides["model.penalty"] * len(x) * np.eye(FEATURES, dtype=np.float32)
        head = np.linalg.solve(x.T @ x + penalty, x.T @ np.eye(10, dtype=np.float32)[labels])
        return 1.0 * ((features(held_out) @ head).argmax(1) == held_out.labels)

    def scores(self, arm: Arm, repeat: int) -> np.ndarray:
        found, fold_of = np.empty(len(self.images)), self.board.fold_of(repeat)
        for held in (fold_of == fold for fold in np.unique(fold_of)):
            real, held_out = (self.images.subset(np.flatnonzero(x)) for x in (~held, held))
            found[held] = self.right(arm, real, held_out)
        return found


def _mean(values: Sequence[float]) -> str:
    return f"{100 * np.mean(values):+.1f} ± {100 * np.std(values) / np.sqrt(len(values)):.1f}"


def _neighbouring_penalties(arm: Arm) -> list[Arm]:
    index = PENALTIES.index(arm.overrides["model.penalty"])
    neighbours = (x for x in (index + 1, index - 1) if 0 <= x < len(PENALTIES))
    return [arm.with_keys({"model.penalty": PENALTIES[x]}) for x in neighbours]


def linear(path: str, count: str = "100") -> None:
    (draws, spare, test), rng = _fashion(path), np.random.default_rng(0)
    first = REAL_ONLY.with_keys({"model.penalty": 0.01})
    arms = {"copies": IN_A_FOLD * 3, "further_real": FURTHER_REAL}
    found: dict[str, list[tuple[bool, float]]] = {name: [] for name in arms}
    priced = []
    for draw in draws[: int(count)]:
        evaluator = LinearEvaluator(folded := draw.subset(slice(FOLDED)), spare, rng)
        for name, m_G in arms.items():
            keys = {"generator": name, "mG": m_G}
            search = searched(
                evaluator,
                Family([first], [_neighbouring_penalties], lambda x, k=keys: [[x.with_keys(k)]]),
            )
            (arm,), best, real = search.arms, search.best_baseline, draw.subset(slice(IN_A_FOLD))
            truth = (
                evaluator.right(arm, real, test).mean() - evaluator.right(best, real, test).mean()
            )
            found[name].append((helps(search), truth))
        shares = {x: best.with_keys({"share": x}) for x in more_labels.FRACTIONS}
        evaluator.run(list(shares.values()), 2)
        gain = evaluator.board.gain(arm, best).gain
        estimate = more_labels.estimate(
            Evidence(evaluator.board), best, shares, IN_A_FOLD, FOLDED, gain
        )
        assert estimate
        doubled = best.with_keys({"generator": "further_real", "mG": FOLDED})
        truth = (
            evaluator.right(doubled, folded, test).mean()
            - evaluator.right(best, folded, test).mean()
        )
        priced.append((vars(estimate.doubled), truth, estimate.synthetic_is_worth or np.nan))
    rows = [
        [name, _mean([truth for _, truth in x]), f"{sum(said for said, _ in x)} of {len(x)}"]
        for name, x in found.items()
    ]
    print_table(["Synthetic images", "True gain", '"Helps"'], rows)
    estimates, truths, worths = zip(*priced, strict=True)
    _print_prices(estimates, truths)
    quartiles = ", ".join(f"{x:.0f}" for x in np.nanpercentile(worths, [25, 50, 75]))
    print(f"{FURTHER_REAL} further real images were priced at quartiles of {quartiles}.")


def _print_prices(estimates: Sequence[dict], truths: Sequence[float]) -> None:
    truth, gains = np.mean(truths), [x["gain"] for x in estimates]
    covered = sum(x["gain_low"] <= truth <= x["gain_high"] for x in estimates)
    miss = f"{100 * np.abs(np.subtract(gains, truth)).mean():.1f}"
    print_table(
        ["Twice the labels: estimate", "Truth", "Mean miss", "Intervals that hold the truth"],
        [[_mean(gains), _mean(truths), miss, f"{covered} of {len(gains)}"]],
    )


if __name__ == "__main__":
    {"simulated": simulated, "linear": linear}[sys.argv[1]](*sys.argv[2:])
