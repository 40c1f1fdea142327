"""Files that format 1 wrote must open in every later release. Never regenerate these."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import gda_lightning
from gda_lightning import theory
from gda_lightning.cli import main
from gda_lightning.errors import InputError
from gda_lightning.generators import load_generator
from tests.helpers import ROOT

STORED = ROOT / "tests" / "stored" / "format_1"
RUN = """data=digits steps=4 batch_size=16 model.width=1 checkpoint_every=2 monitor.evaluations=1
    trainer.accelerator=cpu"""


@pytest.fixture(autouse=True)
def _copied():
    shutil.copytree(STORED, Path.cwd(), dirs_exist_ok=True)


def results_in(folder):
    return json.loads(Path(folder, "results.json").read_text())


@pytest.mark.parametrize("kind", ["gaussian", "cdcgan", "stylegan2_ada", "edm"])
def test_a_generator_still_draws_its_pool(kind, train):
    drawn = load_generator(f"{kind}/generator.safetensors").sample(10).images
    np.testing.assert_allclose(drawn, np.load(f"{kind}/samples.npz")["image"].astype(int), atol=1)
    results = train(f"generator.source={kind}/samples.npz", generator="pool", mG=10, steps=1)
    assert results["provenance"]["seen"]["train"] == 100


def test_a_run_is_still_finished_still_predicts_and_still_resumes(digits):
    stored, settings = results_in("run"), [*RUN.split(), "mG=0", "out=run"]
    assert gda_lightning.train(*settings).items() >= stored.items()
    found = gda_lightning.load_classifier("run").probabilities(digits.test.images)
    assert (found.argmax(1) == np.load("run/answers.npz")["test_answers"]).mean() > 0.99
    Path("run/results.json").unlink()
    assert gda_lightning.train(*settings)["resumed_from_step"] == 2


def test_a_finished_grid_is_shown_with_its_figures(capsys):
    keys = ("generator=gaussian", "mG=10", "study.seeds=1", "study.workers=1", "out=study")
    stored = results_in("study")["cells"]
    assert gda_lightning.study(*RUN.split(), *keys)["cells"] == stored
    printed = capsys.readouterr().out
    assert "digits, 100 real images, equal steps (4), 1 seed" in printed
    assert re.search(r"real only +4 +11\.0", printed)
    assert "No clear effect: the best arm, 10 from gaussian, gave" in printed
    assert results_in("study") == results_in(STORED / "study")


def test_a_finished_adaptive_study_shows_its_results_and_trains_nothing(capsys):
    stored = results_in("adaptive_study")
    assert (stored["study"]["search"], len(stored["screening"])) == ("adaptive", 2)
    before = sorted(Path("adaptive_study").iterdir())

    assert main([*shlex.split(stored["command"])[1:], "out=adaptive_study"]) == 0

    assert f"{stored['deployed']['score']:.1%} accuracy on 597" in capsys.readouterr().out
    assert [x for x in sorted(Path("adaptive_study").iterdir()) if x.name != ".lock"] == before
    assert results_in("adaptive_study") == stored


def test_certificates_still_recompute():
    with safe_open("split/posterior.safetensors", "np") as file:
        header = json.loads(file.metadata()["gda_posterior"])
    assert header.pop("format") == 1
    assert theory.split_certificate(**header).total == pytest.approx(
        results_in("split")["risk_bound"]
    )
    fields = {key: x[()] for key, x in np.load("toy/posterior.npz").items() if key != "format"}
    bound = theory.FiniteProblem(**fields).bounds()["theorem_5"]
    assert bound.total == pytest.approx(results_in("toy")["risk_bound"])


def test_a_later_format_asks_for_an_upgrade():
    Path("run/results.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="upgrade"):
        gda_lightning.load_classifier("run")
