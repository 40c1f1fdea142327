"""Limits from held-out images: their coverage over many draws, and when they are guarantees."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import gda_lightning
from gda_lightning import theory
from gda_lightning.callbacks import GapMonitor
from gda_lightning.callbacks.error_rates import ErrorRate
from gda_lightning.callbacks.limits import limits
from gda_lightning.data.splits import Parts, split
from gda_lightning.datamodules import ImageSet
from gda_lightning.theory.held_out import share_of_delta
from tests.callbacks.test_callbacks import fit, with_error
from tests.helpers import QUICK, random_images, read_csv
from tests.tiny_models import save_tiny

DELTA = 0.1


def blank(labels):
    return ImageSet(np.zeros((len(labels), 1, 1), np.uint8), labels)


def failures(draw, draws=400):
    """For each limit that `draw` returns, the share of draws in which it is under the truth."""
    rng = np.random.default_rng(0)
    return np.mean([np.less(*draw(rng)) for _ in range(draws)], 0)


def test_without_groups_it_is_scipys_exact_interval():
    exact = stats.binomtest(30, 400, alternative="less").proportion_ci(0.95).high
    assert theory.error_limit(np.arange(400) < 30).total == pytest.approx(exact)
    fewer = stats.binomtest(30, 395, alternative="less").proportion_ci(0.95).high
    assert theory.error_limit(np.arange(400) < 30, discounted=5).total == pytest.approx(fewer)


def test_counting_groups_covers_where_counting_images_fails():
    groups = np.repeat(np.arange(20), np.arange(20) % 3 + 14)

    def draw(rng):
        wrong = (rng.random(20) < 0.3)[groups]
        return [theory.error_limit(wrong, x, DELTA).total for x in (groups, None)], 0.3

    by_groups, by_images = failures(draw)
    assert by_groups <= DELTA < 0.25 < by_images


def test_the_balanced_limit_covers_uneven_classes():
    counts, chances = [300, 40, 6], np.array([0.02, 0.2, 0.6])
    labels = np.repeat(np.arange(3), counts)

    def draw(rng):
        wrong = rng.random(len(labels)) < chances[labels]
        return theory.balanced_error_limit(wrong, labels, 3, delta=DELTA).total, chances.mean()

    assert failures(draw) <= DELTA
    absent = theory.balanced_error_limit(np.zeros(10**4), np.zeros(10**4), classes=4)
    assert absent.total == pytest.approx(0.75, abs=1e-3)


@pytest.mark.parametrize(("rare_classes", "label"), [(3, "guarantee"), (150, "estimate")])
def test_a_stratified_split_is_covered_whether_or_not_its_rare_classes_are_thin(
    rare_classes, label
):
    shares = np.r_[0.35, 0.35, np.full(rare_classes, 0.3 / rare_classes)]
    names, labels_given = list(map(str, range(len(shares)))), set()

    def draw(rng):
        sample = blank(rng.choice(len(shares), 500, p=shares))
        data = split("x", Parts(names, sample, test=blank([0])), None, None, 0)
        chances = 1 / (1 + data.class_counts / 5)  # It learns a class from a few images.
        wrong = rng.random(len(data.validation)) < chances[data.validation.labels]
        training = {"train_real": ErrorRate(0, 400, 400)}
        found = limits(wrong, data.validation, data.train, training, theory.Evidence(), DELTA, 0.9)
        labels_given.add(found["gap_limit"]["label"])
        plain = theory.held_out_bound(wrong.sum(), len(wrong), DELTA).total
        return [found["gap_limit"]["value"], plain], shares @ chances

    corrected, plain = failures(draw, 200)
    assert corrected <= DELTA
    assert labels_given == {label}
    assert plain > 0.4 or label == "guarantee"


def test_all_evaluations_hold_at_once_with_subsampled_training_images():
    heldout, real = blank(np.zeros(200, int)), blank(np.zeros(1000, int))

    def draw(rng):
        found = []
        for last in (False, False, False, True):
            training = {"train_real": ErrorRate(rng.hypergeometric(100, 900, 50), 50, 1000)}
            wrong, delta = rng.random(200) < 0.3, share_of_delta(DELTA, 4, last)
            said = limits(wrong, heldout, real, training, theory.Evidence(), delta, 1 - DELTA)
            found.append(said["gap_limit"]["value"])
        return min(found), 0.3 - 0.1

    assert failures(draw, 200) <= DELTA
    assert sum(share_of_delta(DELTA, 4, x == 3) for x in range(4)) == pytest.approx(DELTA)


def test_the_monitor_logs_the_limit_at_each_evaluation():
    validation = random_images(200, (4, 4, 1)).images, with_error(0.5, 200)[1]
    fit(monitor := GapMonitor(evaluations=2, untouched_heldout=True), validation=validation)
    exact = stats.binomtest(100, 200, alternative="less").proportion_ci(0.975).high
    rows = read_csv("logs/lightning_logs/version_0/metrics.csv")
    assert [float(x["gap_limit/value"]) for x in rows] == pytest.approx([exact - 0.1] * 2)
    assert monitor.history[-1]["gap_limit"]["label"] == "guarantee"
    fit(monitor := GapMonitor(evaluations=1), validation=validation)
    assert "untouched_heldout" in monitor.history[-1]["gap_limit"]["reasons"][0]


def test_the_monitor_sees_groups_in_two_splits():
    sets = [random_images(40, (4, 4, 1), 2, seed).named(None, np.arange(40) % 8) for seed in (0, 1)]
    fit(monitor := GapMonitor(1, untouched_heldout=True), real=sets[0], validation=sets[1])
    assert monitor.history[-1]["gap_limit"]["reasons"] == ["8 groups lie in two splits"]


def test_a_few_near_copies_are_discounted_and_many_are_not():
    assert theory.Evidence(near_copies=4).discounting(400).label == "guarantee"
    assert theory.Evidence(near_copies=40).discounting(400).label == "estimate"
    assert theory.Evidence(near_copies=4).label == "estimate"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("", None),
        ("data.path=twice.npz", None),
        ("data.path=twice.npz data.group=none", "duplicates"),
        ("data.path=nearly.npz data.group=none", "nearly the same"),
        ("data.path=table.csv data.group=none", "data.group is none"),
        ("data.path=deep.npz data.validation=60", "intensity range"),
        ("monitor.chooses_model=true", "chose the model"),
        ("monitor.chooses_model=true data.validation=0", None),
        ("model=frozen model.name=tiny", "pretrained tiny may have seen"),
        ("model=frozen model.name=tiny monitor.declare=random", None),
        ("generator=pool generator.source=clean.npz mG=200 monitor.declare=no", "generator=pool"),
    ],
)
def test_a_run_earns_the_word_or_says_why_not(line, reason, capsys):
    images = random_images(200, classes=2)
    twice = images.subset(np.arange(200) % 100)
    nearly = twice.images ^ (np.arange(200) // 100).astype(np.uint8).reshape(-1, 1, 1, 1)
    for name, pixels in (("clean", images.images), ("twice", twice.images), ("nearly", nearly)):
        np.savez(name, image=pixels, label=images.labels)
    np.savez("deep", image=images.images * 3.0 + 2000, label=images.labels)
    if "tiny" in line:
        save_tiny("test_vit", Path("tiny"))
    if "table" in line:
        for row, pixels in enumerate(images.images):
            Image.fromarray(pixels[..., 0]).save(f"{row}.png")
        rows = [f"{row}.png,{row % 2},p{row // 10}" for row in range(200)]
        Path("table.csv").write_text("\n".join(["path,label,patient", *rows]))
    keys = {**QUICK, "data": "files", "data.path": "clean.npz", "mG": 0, "steps": 2, "brief": True}
    keys |= dict(word.split("=") for word in line.split())
    if "frozen" in line:
        del keys["model.width"]
    results = gda_lightning.train(*(f"{name}={value}" for name, value in keys.items()))
    limit, printed = results["gap_limit"], capsys.readouterr().out
    assert limit["label"] == ("estimate" if reason else "guarantee")
    assert ("(guarantee)" in printed) == (reason is None)
    assert reason is None or reason in printed
    if "pool" in line:  # Its copies of the 32 validation and 40 test images are left out.
        assert results["m_G"] == 200 - 72
    assert limit["value"] > max(results["gap"]["gap"], results["gap"]["real"])
    # The temperature changes no answer, so the limit is on the calibrated classifier too.
    accuracy = results[results["heldout_split"]]["accuracy"]
    assert limit["terms"]["observed"] == pytest.approx(1 - accuracy)
