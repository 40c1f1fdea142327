"""A tuned study's search and verdict, on stand-ins for training whose true scores are known."""

import math
from functools import partial

import numpy as np
import pytest
from scipy import stats

from benchmarks.simulated import (
    REAL_ONLY,
    UntimedEvaluator,
    World,
    helps,
    searched,
    simulated_search,
)
from gda_lightning.classifier.learner import Tunable
from gda_lightning.classifier.sgd import grid_neighbours
from gda_lightning.commands.study import more_labels
from gda_lightning.commands.study.families import augmentation_axis, hyperparameter_axis
from gda_lightning.commands.study.scoreboard import Evidence
from gda_lightning.commands.study.search import Search
from gda_lightning.commands.study.search_space import NO_TIME, Family, Limits
from tests.helpers import numbered

WEIGHT_DECAY = "optim.weight_decay"
LR = "optim.lr"
START = REAL_ONLY.with_keys({WEIGHT_DECAY: 5e-4, LR: 0.1})
AXES = [
    hyperparameter_axis(Tunable(key, partial(grid_neighbours, key, START.overrides[key])), list)
    for key in (WEIGHT_DECAY, LR)
]


class Exact(UntimedEvaluator):
    """Each arm has exactly the accuracy that a function gives it."""

    def __init__(self, accuracy, images=2000):
        super().__init__(numbered(0, images))
        self.accuracy, self.images = accuracy, images

    def scores(self, arm, repeat):
        return 1.0 * (np.arange(self.images) < round(self.images * self.accuracy(arm)))


def synthetic(baseline):
    return [[baseline.with_keys({"generator": "edm", "mG": 100})]]


def peak(arm):
    decay, rate = (
        math.log10(arm.overrides[WEIGHT_DECAY] / 0.05),
        math.log10(arm.overrides[LR] / 0.01),
    )
    return 0.9 - 0.02 * (decay**2 + rate**2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"repeats": 1},
        {"run_sd": 0.15},
        {"group_size": 10, "arm_sd": 0.7},
        {"arms": 4},
        {"test_images": 5, "run_sd": 0.1},
        {"folds": 1, "repeats": 2, "baselines": 8, "synthetic_run_sd": 0.3},
    ],
    ids=str,
)
def test_a_useless_generator_helps_at_most_5_percent_of_the_time(keys):
    rng = np.random.default_rng(0)
    wrong = sum(helps(simulated_search(World(0.0, **keys), rng)) for _ in range(150))
    assert wrong <= stats.binom.ppf(0.95, 150, 0.05)


@pytest.mark.slow
def test_a_gain_of_4_points_on_500_images_is_found_7_times_in_10():
    rng, world = np.random.default_rng(0), World(0.04, arms=4, baselines=8)
    assert sum(helps(simulated_search(world, rng)) for _ in range(60)) >= 42


def test_other_arms_of_the_same_model_pool_their_variance_between_runs():
    board = Exact(peak).board

    def add(arm, level):  # Two runs, which differ alike in every pair of arms
        spread = 0.01 * (len(board.scores) % 2)
        board.scores[arm] = [np.full(len(board.fold_of(0)), level + x) for x in (-spread, spread)]

    board.fold_of = lambda _: np.zeros(len(board.held_out.groups), int)
    first, second, *others = (START.with_keys({"rank": x}) for x in range(8))
    for place, arm in enumerate([first, second, *others]):
        add(arm, 0.8 - place / 1000)
    for unlike in (START._replace(model="other"), START.with_keys({"data.share": 0.5})):
        add(unlike.with_keys({"rank": 0}), 0.8)
        add(unlike.with_keys({"rank": 1}), 0.8)
    add(START.with_keys({"rank": 8}), 0.1)
    add(START.with_keys({"rank": 9}), 0.1)
    assert board.gain(first, second).margin(0.025) == pytest.approx(0.01 * stats.t.isf(0.025, 4))


def test_the_search_widens_until_the_best_has_a_worse_neighbour_on_each_side():
    search = searched(Exact(peak), Family([START], AXES, synthetic))
    assert search.best_baseline.overrides == {WEIGHT_DECAY: 0.05, LR: 0.01}
    tried = {tuple(arm.overrides.values()) for arm in search.baselines}
    assert {(0.01, 0.15), (0.01, 0.015), (0.03, 0.05), (0.003, 0.05)} <= tried
    assert next(iter(search.arms)).baseline == search.best_baseline


def test_a_gain_that_tuning_also_gives_does_not_help():
    def accuracy(arm):
        return 0.9 if arm.m_G else peak(arm)

    assert helps(searched(Exact(accuracy), Family([START], [], synthetic)))
    assert not helps(searched(Exact(accuracy), Family([START], AXES, synthetic)))


def test_an_arm_must_beat_the_best_of_another_model_too():
    def accuracy(arm):
        return {"model": 0.7, "frozen": 0.85}[arm.model] + 0.1 * (arm.m_G and arm.model == "model")

    frozen = Family([REAL_ONLY._replace(model="frozen")], [], synthetic)
    listed = Family([START], [], synthetic, is_listed=True)
    search = Search(Exact(accuracy), Limits(0.05, 1, 3), [listed, frozen])
    search.explore()
    verdict = search.verdict()
    assert (verdict.word, verdict.choice) == ("no clear effect", frozen.starts[0])


def test_a_model_far_behind_is_neither_tuned_nor_given_synthetic_images():
    frozen = Family([REAL_ONLY._replace(model="frozen")], [], synthetic)
    evaluator = Exact(lambda arm: 0.95 if arm.model == "frozen" else 0.65)
    search = Search(evaluator, Limits(0.05, 1, 3), [Family([START], AXES, synthetic), frozen])
    search.find_baseline()
    search.try_arms()
    assert list(search.baselines) == [START, *frozen.starts]
    assert [arm.model for arm in search.arms] == ["frozen"]
    assert search.cut_short == {START: ("behind", "it was 30 points behind")}


def test_repeats_go_to_the_arms_that_can_still_win():
    arms = [[START.with_keys({"generator": "edm", "mG": x})] for x in (1, 2)]
    evaluator = Exact(lambda arm: (0.8, 0.7, 0.85)[arm.m_G])
    searched(evaluator, Family([START], [], lambda _: arms), repeats=4)
    assert [evaluator.board.repeats(arm) for (arm,) in arms] == [1, 4]


def test_without_time_one_baseline_and_one_arm_run_at_their_cheapest():
    evaluator, short = Exact(peak), START.with_keys({"steps": 100})
    evaluator.affordable = lambda arms, repeats: []
    arms = [
        [short.with_keys({"generator": x, "mG": y}) for y in (8, 2)] for x in ("gaussian", "edm")
    ]
    search = searched(evaluator, Family([START, short], AXES, lambda _: arms))
    assert (list(search.baselines), list(search.arms)) == ([short], [arms[0][1]])
    assert search.left_out[arms[1][0]] == search.left_out[short.with_keys({LR: 0.3})] == NO_TIME


def test_strong_augmentation_is_tried_and_keeps_the_moves_that_the_user_fixed():
    names = ("standard", "strong", "none")
    axis = augmentation_axis(names, [], may_turn=True)

    def accuracy(arm):
        moves = arm.overrides.keys() & {"augment.quarter_turns", "augment.strength"}
        return 0.7 + 0.05 * len(moves) - 0.02 * ("augment.zoom" in arm.overrides)

    search = searched(Exact(accuracy), Family([START], [axis], synthetic))
    assert {arm.augment for arm in search.baselines} == set(names)
    assert accuracy(search.best_baseline) == pytest.approx(0.8)
    fixed = augmentation_axis(names, ["augment.zoom", "augment.strength"], may_turn=False)
    assert {arm.others for arm in fixed(START)} == {START.others}


def priced(exponent, gain):
    """With the true gain from twice the labels."""

    def error(images):
        return 0.1 + 0.1 * (images / 400) ** -exponent

    evaluator = Exact(lambda arm: 1 - error(400 * arm.overrides.get("share", 1)), 20_000)
    shares = {x: START.with_keys({"share": x}) for x in more_labels.FRACTIONS}
    evaluator.run([START, *shares.values()], 2)
    found = more_labels.estimate(Evidence(evaluator.board), START, shares, 400, 600, gain(error))
    return found, error(600) - error(1200)


def test_at_the_typical_exponent_the_price_of_labels_is_exact():
    found, truth = priced(more_labels.TYPICAL_EXPONENT, lambda error: error(400) - error(1000))
    assert found.doubled.gain == pytest.approx(truth, rel=0.01)
    assert found.synthetic_is_worth == pytest.approx(600, rel=0.01)
    assert priced(more_labels.TYPICAL_EXPONENT, lambda _: 0.09)[0].synthetic_is_worth is None


@pytest.mark.parametrize("exponent", [0.15, 0.3, 0.65])
def test_at_other_exponents_its_interval_holds_the_truth(exponent):
    found, truth = priced(exponent, lambda _: 0)
    assert found.doubled.gain_low < truth < found.doubled.gain_high


def test_a_pool_that_shows_its_gain_only_with_more_steps_gets_them_and_so_does_its_baseline():
    def accuracy(arm):
        return 0.7 + (0.1 if "steps" in arm.overrides else -0.001) * bool(arm.m_G)

    def longer(*pair):
        return [[arm.with_keys({"steps": 2400}) for arm in pair]]

    family = Family([START], [], synthetic, longer=longer)
    search = Search(Exact(accuracy), Limits(0.05, 1, 3), [family])
    search.explore(tries_variants=True)
    assert search.verdict().choice.overrides["steps"] == 2400
    assert START.with_keys({"steps": 2400}) in search.baselines


@pytest.mark.parametrize(("pools_gain", "tried"), [(0.05, ["pool"]), (-0.05, ["pool", "edm"])])
def test_generators_fitted_on_the_images_run_only_if_no_outside_source_is_ahead(pools_gain, tried):
    def pool(baseline):
        return [[baseline.with_keys({"generator": "pool", "mG": 100})]]

    evaluator = Exact(lambda arm: 0.7 + pools_gain * (arm.generator == "pool"))
    search = searched(evaluator, Family([START], [], pool, fallback_arms=synthetic))
    assert [arm.generator for arm in search.arms] == tried
