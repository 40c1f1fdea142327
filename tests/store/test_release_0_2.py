"""What release 0.2 stored still opens, with the figures that the release itself recorded."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gda_lightning
from gda_lightning.cli import main
from gda_lightning.generators import Generator
from tests.helpers import ROOT, read_csv
from tests.stored.pin_release import PROBE_IMAGES, probabilities, run, unpack

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stored paths use /proc")

WORKSPACE = ROOT / "tests" / "stored" / "format_1" / "release_0_2"
PINS = json.loads((WORKSPACE / "pins.json").read_text())
COMMANDS = PINS["commands"]
FINISHED = [name for name, x in COMMANDS.items() if x["finished"] and "again" in x]
CLASSIFIERS = [name for name, x in COMMANDS.items() if x["probabilities"]]
# Training amplifies the differences in rounding between machines.
TRAINED_TOLERANCE = 1e-3


@pytest.fixture(autouse=True)
def _in_the_workspace(_own_folders):
    unpack(WORKSPACE)


@pytest.fixture(autouse=True)
def _with_a_transformers_that_knows_the_stored_names(request):
    name = getattr(request.node, "callspec", None) and request.node.callspec.params.get("name")
    if name in ("frozen", "tuned_study", "certificate") and "probabilities" in request.node.name:
        pytest.importorskip("transformers", "5.27")


def forbid(monkeypatch, *methods):
    for method in methods:
        monkeypatch.setattr(Generator, method, lambda *_: pytest.fail("the cache was not used"))


def contents(folder, pattern="*"):
    files = (x for x in Path(folder).rglob(pattern) if x.is_file())
    return {file: file.read_bytes() for file in files if file.name != ".lock"}


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_finished_classifier_gives_the_probabilities_that_it_did(name):
    pinned = COMMANDS[name]
    np.testing.assert_allclose(probabilities(pinned["folder"]), pinned["probabilities"], atol=1e-4)


@pytest.mark.parametrize("name", ["frozen", "fine_tuned", "tuned_study"])
def test_predict_writes_the_probabilities_that_the_release_gave(name):
    pinned = COMMANDS[name]
    gda_lightning.predict(run=pinned["folder"], input="photos", out="labels")
    rows = {Path(row["path"]).name: row for row in read_csv("labels/predictions.csv")}
    found = [
        [float(rows[Path(file).name][f"probability_{x}"]) for x in ("blue", "green", "red")]
        for file in PROBE_IMAGES
    ]
    assert len(rows) == 48
    np.testing.assert_allclose(found, pinned["probabilities"], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["frozen", "fine_tuned", "tuned_study"])
def test_an_exported_classifier_gives_the_probabilities_that_the_release_gave(name):
    onnxruntime = pytest.importorskip("onnxruntime")
    pinned = COMMANDS[name]
    gda_lightning.export(run=pinned["folder"], out="exported")
    session = onnxruntime.InferenceSession("exported/model.onnx")
    images = [np.array(Image.open(file))[None] for file in PROBE_IMAGES]
    found = [session.run(["probabilities"], {"images": image})[0][0] for image in images]
    np.testing.assert_allclose(found, pinned["probabilities"], atol=0.01)


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_command_shows_its_results_and_trains_nothing(name, monkeypatch):
    pinned = COMMANDS[name]
    forbid(monkeypatch, "save", "sample_batch")
    folders, models = set(Path("runs").iterdir()), contents("runs", "model.*")
    stored = json.loads(Path(pinned["folder"], "results.json").read_text())

    outcome = run(pinned["command"])

    assert outcome["steps"] == 0
    assert pinned["folder"] in outcome["printed"][-1]
    assert set(Path("runs").iterdir()) == folders
    assert contents("runs", "model.*") == models
    assert json.loads(Path(pinned["folder"], "results.json").read_text()) == stored


@pytest.mark.parametrize(
    ("name", "figure"),
    [("frozen", "80.0%"), ("tuned_study", "-18.3 to +7.8"), ("certificate", "43.9%")],
)
def test_a_finished_command_prints_the_figure_that_it_did(name, figure):
    pinned = COMMANDS[name]
    assert figure in "\n".join(pinned["printed"])
    assert figure in "\n".join(run(pinned["command"])["printed"])


def test_a_stopped_run_continues_to_the_classifier_that_the_release_reached():
    pinned = COMMANDS["stopped_fine_tuned"]
    assert run(pinned["command"])["steps"] == pinned["again"]["steps"]
    expected = pinned["again"]["probabilities"]
    np.testing.assert_allclose(probabilities(pinned["folder"]), expected, atol=TRAINED_TOLERANCE)


def test_a_stopped_run_keeps_its_split_or_is_left_untouched():
    """The release split this table's patients, whom a later one may keep together."""
    pinned = COMMANDS["stopped_with_unused_groups"]
    before = contents("runs")
    status = main(pinned["command"].split())
    if status == 0:
        found, expected = probabilities(pinned["folder"]), pinned["again"]["probabilities"]
        np.testing.assert_allclose(found, expected, atol=TRAINED_TOLERANCE)
    else:
        assert (status, contents("runs")) == (2, before)


@pytest.mark.parametrize("name", ["stopped_fine_tuned", "half_tuned_study"])
def test_stopped_work_whose_images_changed_is_left_untouched(name, capsys):
    pinned = COMMANDS[name]
    before = contents("runs")
    Path("photos/red/0.png").unlink()
    assert main(pinned["command"].split()) == 2
    assert Path(pinned["folder"]).name in capsys.readouterr().err
    assert contents("runs") == before


@pytest.mark.slow
def test_a_half_finished_study_keeps_its_finished_trials():
    pinned = COMMANDS["half_tuned_study"]
    folders, trials = set(Path("runs").iterdir()), contents(pinned["folder"], "results.json")
    assert len(trials) == 5

    run(pinned["command"])

    assert contents(pinned["folder"], "results.json").items() >= trials.items()
    cells = json.loads(Path(pinned["folder"], "results.json").read_text())["cells"]
    assert {Path(x).parent.name for x in trials} <= {Path(cell["run"]).name for cell in cells}
    assert set(Path("runs").iterdir()) == folders
    assert Path(pinned["folder"], "results.json").exists()
    assert np.shape(probabilities(pinned["folder"])) == np.shape(pinned["again"]["probabilities"])


def assert_samples_are_the_stored_ones(folder):
    with (
        np.load(Path(COMMANDS["vary_pool"]["folder"], "samples.npz")) as stored,
        np.load(Path(folder, "samples.npz")) as found,
    ):
        np.testing.assert_array_equal(found["label"], stored["label"])
        np.testing.assert_allclose(found["image"].astype(int), stored["image"], atol=1)


def test_a_cached_pool_is_reused(monkeypatch):
    forbid(monkeypatch, "save", "sample_batch")
    run(f"{COMMANDS['vary_pool']['command']} out=again")
    assert_samples_are_the_stored_ones("again")


def test_a_cached_generator_draws_the_samples_that_it_did(monkeypatch):
    forbid(monkeypatch, "save")
    for pool in list(Path("cache/generators").glob("*/pool-*")):
        shutil.rmtree(pool)
    run(f"{COMMANDS['vary_pool']['command']} out=again")
    assert_samples_are_the_stored_ones("again")
