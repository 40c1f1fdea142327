"""The study's statistics, on simulated classifiers whose true gain is known."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.caveats import trial_warnings
from gda_lightning.commands.study.intervals import PairedGain
from gda_lightning.commands.study.scoreboard import Evidence, Scoreboard
from gda_lightning.commands.study.verdict import judge
from gda_lightning.metrics.intervals import HeldOut, score_limits
from gda_lightning.metrics.scores import image_scores
from gda_lightning.store import upgrade

REAL_ONLY = Arm("none", 0, "resnet18", "standard")


def arm(m_G, generator="edm"):
    return REAL_ONLY._replace(generator=generator, m_G=m_G)


def board_of(scores):
    """`scores` has each arm's scores on one validation split, by seed."""
    board = {name: [1.0 * x for x in seeds.values()] for name, seeds in scores.items()}
    no_folds = np.zeros(len(board[REAL_ONLY][0]), int)
    return Scoreboard(HeldOut.of(no_folds, None, "accuracy"), lambda _: no_folds, board)


def judged(scores, test=None, self_weighted=()):
    arms, baselines = [x for x in scores if x.m_G], [x for x in scores if not x.m_G]
    evidence = Evidence(board_of(scores), test and board_of(test))
    evidence.validation.self_weighted.update(self_weighted)
    return judge(evidence, arms, baselines, 0.05 / len(arms))


def simulated(rng, skills, seeds=5, images=300, by_seed=0.2, by_image=0.7):
    """Arms of equal skill are equally accurate, but differ by seed and on particular images."""
    ease, right = rng.normal(0, 1.5, images), {}
    for name, skill in skills.items():
        margin = 2 + skill + ease + rng.normal(0, by_image, images)
        margin = margin + rng.normal(0, by_seed, (seeds, 1)) + rng.normal(0, 0.5, (seeds, images))
        right[name] = dict(enumerate(margin > 0))
    return right


def exactly(accuracies, images=2000):
    """Five seeds that agree."""
    return {
        name: dict.fromkeys(range(5), np.arange(images) < accuracy * images)
        for name, accuracy in accuracies.items()
    }


@pytest.mark.parametrize(("seeds", "arms"), [(2, 1), (3, 6), (5, 1), (5, 10), (10, 4)])
@pytest.mark.parametrize(("by_seed", "by_image"), [(0, 0), (0.5, 0), (0, 1), (0.2, 0.7)])
@pytest.mark.slow
def test_a_useless_generator_helps_at_most_about_5_percent_of_the_time(
    seeds, arms, by_seed, by_image
):
    rng, skills = (
        np.random.default_rng(0),
        dict.fromkeys([REAL_ONLY, *map(arm, range(1, arms + 1))], 0),
    )
    wrong = sum(
        judged(simulated(rng, skills, seeds, 300, by_seed, by_image)).word == "helps"
        for _ in range(400)
    )
    assert wrong <= stats.binom.ppf(0.995, 400, 0.05)


@pytest.mark.parametrize("counts", [(90, 10), (80, 10, 6, 4)])
@pytest.mark.slow
def test_so_it_is_by_balanced_accuracy_with_rare_classes(counts):
    rng, labels, wrong = np.random.default_rng(0), np.repeat(range(len(counts)), counts), 0
    predictions = np.eye(len(counts))
    for _ in range(150):
        scores = {
            name: {
                seed: image_scores(
                    "balanced_accuracy", predictions[(labels + ~x) % len(counts)], labels
                )
                for seed, x in seeds.items()
            }
            for name, seeds in simulated(rng, {REAL_ONLY: -1, arm(1): -1}, images=100).items()
        }
        wrong += judged(scores).word == "helps"
    assert wrong <= stats.binom.ppf(0.995, 150, 0.05)


def test_an_interval_over_seeds_alone_would_fail_that():
    rng, wrong = np.random.default_rng(0), 0
    for _ in range(400):
        right = simulated(rng, {REAL_ONLY: 0, arm(1): 0}, by_seed=0, by_image=1)
        means = [np.mean(list(seeds.values()), 1) for seeds in right.values()]
        wrong += stats.ttest_rel(*means, alternative="less").pvalue < 0.05
    assert wrong > 0.15 * 400


def test_the_reported_interval_covers_the_true_gain():
    rng, spread = np.random.default_rng(0), np.sqrt(1.5**2 + 0.7**2 + 0.2**2 + 0.5**2)
    truth, covered = stats.norm.cdf(2.5 / spread) - stats.norm.cdf(2 / spread), 0
    for _ in range(500):
        board = board_of(simulated(rng, {REAL_ONLY: 0, arm(1): 0.5}))
        found = board.gain(arm(1), REAL_ONLY).interval(0.025)
        covered += found.gain_low <= truth <= found.gain_high
    assert 0.94 <= covered / 500 < 0.995


@pytest.mark.parametrize(("axis", "count"), [(0, 5000), (1, 8)])
def test_with_one_kind_of_noise_it_is_students_interval(axis, count):
    values = np.random.default_rng(0).normal(0.1, 0.1, count)
    table = np.repeat(np.expand_dims(values, axis), 40_000 // count, axis)
    found, expected = PairedGain.of(table).interval(0.025), stats.ttest_1samp(values, 0)
    assert (found.gain_low, found.gain_high) == pytest.approx(expected.confidence_interval())


def test_copies_within_a_group_add_nothing():
    values = np.random.default_rng(0).normal(0.1, 2, 30)
    groups = np.repeat(np.arange(30), 20)
    held_out = HeldOut.of(np.zeros(600, int), groups, "accuracy")
    margin = PairedGain.of(np.tile(values[groups], (3, 1)), held_out).margin(0.025)
    assert values.mean() + margin == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval().high
    )


@pytest.mark.parametrize("images", [2, 30, 400])
def test_arms_that_always_agree_leave_room_for_what_the_images_could_miss(images):
    found = PairedGain.of(np.zeros((5, images))).interval(0.05)
    exact = stats.binomtest(0, images, alternative="less").proportion_ci(0.95).high
    assert exact <= found.gain_high == -found.gain_low <= 1.3 * exact


@pytest.mark.parametrize("right", [0, 1700, 2000])
def test_one_classifiers_limits_are_wilsons(right):
    scores, held_out = (
        1.0 * (np.arange(2000) < right),
        HeldOut.of(np.zeros(2000, int), None, "accuracy"),
    )
    expected = stats.binomtest(right, 2000).proportion_ci(method="wilson")
    assert score_limits(scores, held_out, 0.025) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("accuracies", "word", "m_G"),
    [
        ([0.85, 0.897, 0.9], "helps", 200),
        ([0.85, 0.88, 0.9], "helps", 300),
        ([0.7, 0.75, 0.78], "hurts", 0),
        ([0.7, 0.75, 0.8], "no clear effect", 0),
    ],
)
def test_the_verdict_and_the_smallest_size_within_one_standard_error(accuracies, word, m_G):
    arms = dict(zip(map(arm, (100, 200, 300)), accuracies, strict=True))
    verdict = judged(exactly({REAL_ONLY: 0.8, **arms}))
    assert (verdict.word, verdict.choice.m_G) == (word, m_G)


def test_an_arm_that_beats_only_its_own_baseline_does_not_help():
    stronger = REAL_ONLY._replace(model="resnet50")
    verdict = judged(exactly({REAL_ONLY: 0.7, arm(100): 0.8, stronger: 0.8}))
    assert (verdict.word, verdict.choice) == ("no clear effect", stronger)


def test_a_likely_gain_is_deployed_and_the_test_images_can_settle_it():
    few = exactly({REAL_ONLY: 0.7, arm(1): 0.8}, images=20)
    verdict = judged(few)
    assert (verdict.word, verdict.choice) == ("no clear effect", arm(1))
    assert judged(few, exactly({REAL_ONLY: 0.7, arm(1): 0.8})).word == "helps"
    assert judged(few, exactly({REAL_ONLY: 0.8, arm(1): 0.7})).word == "hurts"


def test_the_test_images_never_change_the_choice():
    rng, skills = np.random.default_rng(0), {REAL_ONLY: 0, arm(1): 0.1, arm(2): 0}
    for _ in range(30):
        validation = simulated(rng, skills)
        test = simulated(rng, {name: rng.normal(0, 2) for name in skills})
        alone, both = judged(validation), judged(validation, test)
        assert (alone.choice, alone.leader) == (both.choice, both.leader)


def test_a_tie_goes_to_the_baseline_unless_the_arm_chose_its_own_weight():
    rng = np.random.default_rng(0)
    right = dict.fromkeys(range(5), rng.random(200) < 0.8)
    tied = {REAL_ONLY: right, arm(1): {seed: x[::-1] for seed, x in right.items()}}
    assert judged(tied).choice == REAL_ONLY
    assert judged(tied, self_weighted=[arm(1)]).choice == arm(1)


def test_two_splits_together_give_the_interval_of_all_their_images():
    values = np.random.default_rng(0).normal(0.1, 1, 900)
    parts = [PairedGain.of(np.tile(x, (3, 1))) for x in (values[:300], values[300:])]
    found = parts[0].together_with(parts[1]).interval(0.025)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (found.gain_low, found.gain_high) == pytest.approx(expected, abs=1e-3)


def test_an_erratic_baseline_blocks_the_verdict_only_if_it_could_be_the_best():
    def word(*accuracies):
        erratic = {seed: np.arange(2000) < 2000 * x for seed, x in enumerate(accuracies)}
        others = exactly({REAL_ONLY: 0.7, arm(1): 0.8})
        return judged(others | {REAL_ONLY._replace(augment="none"): erratic}).word

    assert (word(0.3, 0.45), word(0.6, 0.75)) == ("helps", "no clear effect")


def test_one_seed_settles_nothing():
    right = {name: {0: seeds[0]} for name, seeds in exactly({REAL_ONLY: 0.1, arm(1): 0.9}).items()}
    assert judged(right).word == "no clear effect"


def test_the_size_that_would_settle_it_finds_the_gain_four_times_in_five():
    needed = PairedGain(
        0.02, 5, 300, run_variance=0.01**2, image_variance=0.02, residual_variance=0.05
    ).to_settle(0.05)
    rng, shape = np.random.default_rng(0), (needed.seeds, needed.validation_images)

    def is_found():
        table = 0.02 + rng.normal(0, 0.01, (shape[0], 1)) + rng.normal(0, 0.02**0.5, shape[1])
        return PairedGain.of(table + rng.normal(0, 0.05**0.5, shape)).interval(0.05).gain_low > 0

    assert np.mean([is_found() for _ in range(600)]) == pytest.approx(0.8, abs=0.05)


def outcome(arm, warnings):
    results = {
        "warning_kinds": [kind for kind, _ in warnings],
        "warnings": [x for _, x in warnings],
    }
    return SimpleNamespace(trial=SimpleNamespace(arm=arm), results=results)


def test_a_warning_about_the_data_stands_once_and_a_generators_keeps_its_name():
    outcomes = [
        outcome(REAL_ONLY, [("twins", "1 test image is also a training image: a.png.")]),
        outcome(arm(9), [("twins", "2 test images are also training images: c.png.")]),
        outcome(arm(9), [("copies", "40% of the samples are copies.")]),
        outcome(arm(9, "vary"), [("copies", "11% of the samples are copies.")]),
    ]
    assert trial_warnings(outcomes) == [
        "in 2 trials: 1 test image is also a training image: a.png.",
        "edm, in 1 trial: 40% of the samples are copies.",
        "vary, in 1 trial: 11% of the samples are copies.",
    ]


def test_two_warnings_of_one_kind_both_stand():
    warnings = [("left_out", "3 left out (no label)."), ("left_out", "1 left out (truncated).")]
    assert trial_warnings([outcome(REAL_ONLY, warnings)] * 2) == [
        "in 2 trials: 3 left out (no label).",
        "in 2 trials: 1 left out (truncated).",
    ]


def test_the_stored_warnings_of_an_earlier_release_merge_too():
    outcomes = [outcome(arm(9), []) for _ in range(2)]
    for each, percent in zip(outcomes, (40, 11), strict=True):
        stored = {"steps": 4, "warnings": [f"{percent}% of the samples are copies."]}
        each.results = upgrade.trial_results(stored)
    assert trial_warnings(outcomes) == ["edm, in 2 trials: 40% of the samples are copies."]
