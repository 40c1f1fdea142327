"""The binary Gaussian mixture study."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import gda_lightning
from gda_lightning import theory
from gda_lightning.errors import InputError
from tests.helpers import ROOT, read_csv


def mean_gap(*sizes):
    trials = theory.mixture_trials(*sizes, 4000)
    return np.abs(trials.risk - trials.train).mean()


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.slow
def test_figure_1_matches_the_authors_code(seed):
    found = gda_lightning.simulate(seed=seed)["rows"]
    ours = {(row["panel"], row["d"], row["m_S"], row["gamma"]): row for row in found}
    theirs = read_csv(ROOT / "tests" / "vectors" / "bgmm_figure1.csv")
    scores = []
    for row in theirs:
        mine = ours[row["panel"], int(row["d"]), int(row["m_S"]), float(row["gamma"])]
        scores.append((mine["gap"] - float(row["gap"])) / np.hypot(mine["se"], float(row["se"])))
    assert len(found) == len(scores) == 86
    assert np.abs(scores).max() < 4.5
    assert np.square(scores).mean() < 1.7


def test_the_command_writes_its_files_without_torch(python):
    program = (
        "import sys; from gda_lightning.cli import main;"
        "status = main('simulate d=[1,5] mS=100 gamma=[0.29,1e6] out=run'.split());"
        "sys.exit(status or 'torch' in sys.modules)"
    )
    done = python("-c", program)
    assert done.returncode == 0, done.stderr
    rows = json.loads(Path("run/results.json").read_text())["rows"]
    assert [row["m_G"] for row in rows] == [29, 10**8] * 2
    assert [float(row["gap"]) for row in read_csv("run/results.csv")] == [x["gap"] for x in rows]
    assert np.asarray(Image.open("run/figure.png")).std() > 0


@pytest.mark.parametrize("balanced", [True, False])
@pytest.mark.parametrize("sizes", [(1, 5, 0), (3, 10, 1), (20, 11, 60)], ids=str)
def test_the_exact_sampler_has_the_law_of_brute_force(sizes, balanced):
    exact = theory.mixture_trials(*sizes, 1500, balanced=balanced)
    brute = theory.mixture_trials(*sizes, 1500, balanced=balanced, brute_force=True, seed=1)
    assert stats.ks_2samp(exact.train, brute.train).pvalue > 1e-3
    assert stats.ks_2samp(exact.risk, brute.risk).pvalue > 1e-3
    assert stats.ks_2samp(exact.risk - exact.train, brute.risk - brute.train).pvalue > 1e-3


@pytest.mark.parametrize("m_G", [0, 10, 10**12])
def test_the_means_are_the_closed_form_at_any_size(m_G):
    trials = theory.mixture_trials(50, 10, m_G, 4000)
    expected, gaps = theory.mixture_expectation(50, 10, m_G), trials.risk - trials.train
    assert gaps.mean() == pytest.approx(expected.gap, abs=4 * stats.sem(gaps))
    assert trials.risk.mean() == pytest.approx(expected.risk, abs=4 * stats.sem(trials.risk))


@pytest.mark.parametrize("gamma", [0, 10])
def test_the_gap_falls_as_the_root_of_m_S(gamma):
    sizes = [100, 400, 1600, 6400]
    gaps = [mean_gap(1, m_S, gamma * m_S) for m_S in sizes]
    assert np.polyfit(np.log(sizes), np.log(gaps), 1)[0] == pytest.approx(-0.5, abs=0.03)


def test_the_gap_grows_linearly_in_d():
    dimensions = [50, 100, 200, 400]
    gaps = [mean_gap(d, 10, 10) for d in dimensions]
    assert np.polyfit(np.log(dimensions), np.log(gaps), 1)[0] == pytest.approx(1, abs=0.03)


def test_the_zero_one_risk_nears_the_bayes_risk():
    (row,) = gda_lightning.simulate(loss="zero_one", d=2, mS=2000, gamma=1, trials=50)["rows"]
    assert row["risk"] == pytest.approx(stats.norm.cdf(-1 / 0.6), abs=1e-3)
    assert row["train"] == pytest.approx(row["risk"], abs=3e-3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"mS": 3}, "mS"),
        ({"gamma": -1}, "gamma"),
        ({"trails": 5}, "trials"),
        ({"loss": "zero_one", "method": "exact"}, "brute_force"),
        ({"loss": "zero_one", "gamma": 1e9}, "too much"),
    ],
)
def test_bad_settings_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        gda_lightning.simulate(**keys)
