"""A study's last lines, from the results that release 0.2 stored and from changes to them."""

import json
from pathlib import Path

import pytest

from gda_lightning.commands.study.summary import summary, verdict_sentence
from gda_lightning.store import upgrade
from tests.helpers import ROOT

STORED = ROOT / "tests" / "stored" / "format_1" / "release_0_2" / "stored_runs"
MORE_MINUTES = "The same command with more study.minutes"


def tuned_results(**changes):
    stored = json.loads((STORED / "study-files-seed0-a66a07" / "results.json").read_text())
    return upgrade.study_results(stored | changes)


def printed(results):
    return "\n".join(summary(results, Path("study")))


def test_a_frozen_model_is_described_without_steps_or_augmentation():
    lines = printed(tuned_results())
    assert "./backbones/dinov2, frozen, under a linear head, on 38 real images alone." in lines
    assert "\nfrozen, penalty 0.001  " in lines
    assert "38 images in 3 folds, 1 repeat; judged by accuracy" in lines


@pytest.mark.parametrize(("low", "doubted"), [(0.01, False), (-0.04, True)])
def test_a_gain_that_the_test_images_leave_open_says_so(low, doubted):
    results = tuned_results(verdict="helps")
    results["recommendation"] |= {"generator": "vary", "m_G": 10, "gain": 0.06}
    results["recommendation"] |= {"gain_low": low, "gain_high": 0.12 - low}
    assert ("do not settle" in verdict_sentence(results)) == doubted


@pytest.mark.parametrize(
    ("why", "advised"),
    [
        ("there was no time for it", True),
        ("there was time only for a smaller one", True),
        ("it failed: RuntimeError: the loss is not finite", False),
        ("it cannot be used here: the connection timed out", False),
        ("it was 30 points behind", False),
    ],
)
def test_more_minutes_are_advised_only_for_what_lacked_time(why, advised):
    results = tuned_results(left_out=[{"what": "model=timm augment=none", "why": why}])
    assert (MORE_MINUTES in printed(results)) == advised


def test_a_model_or_generator_that_never_ran_is_named_and_the_rest_is_counted():
    whats = [
        "model=timm augment=none",
        "model=frozen augment=none generator=gaussian mG=10",
        "model=frozen augment=none generator=vary mG=90",
        "more repeats of model=frozen augment=none",
    ]
    left_out = [{"what": what, "why": "there was no time for it"} for what in whats]
    lines = printed(tuned_results(left_out=left_out)).splitlines()
    assert [line for line in lines if line.startswith("Left out")] == [
        "Left out: model=timm, as there was no time for it.",
        "Left out: generator=gaussian, as there was no time for it.",
        "Left out or cut short: 2 arms, listed in the report.",
    ]


def test_a_stored_grid_keeps_the_figures_of_its_verdict():
    results = upgrade.study_results(json.loads((STORED / "grid" / "results.json").read_text()))
    sentence = verdict_sentence(results)
    assert "10 from gaussian, gave -0.2 points (-9.3 to +9.0)" in sentence
    assert "rules out a gain above 9.0 points" in sentence
