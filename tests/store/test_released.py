"""What the release of format 1 stored and offered, as `stored/pin_release.py` recorded it."""

import dataclasses
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import gda_lightning
from gda_lightning.classifier import Classifier
from gda_lightning.classifier.training import Optim
from gda_lightning.cli import main
from gda_lightning.config import key, rules
from gda_lightning.generators import Generator
from gda_lightning.run.config import RunSettings
from gda_lightning.store.upgrade import REMOVED_KEYS
from tests.helpers import ROOT
from tests.stored.pin_release import resolved, signatures

WORKSPACE = ROOT / "tests" / "stored" / "format_1" / "workspace"
PINS = json.loads((WORKSPACE / "pins.json").read_text())
STEPS_LEFT = {"stopped": 3, "half_study": 2}


class OptimOfALaterRelease(Optim):
    nesterov: bool = key(False, rules.switch, "Stands for any key that is yet to come.")


def _add_a_key(monkeypatch):
    (section,) = (field for field in dataclasses.fields(RunSettings) if field.name == "optim")
    monkeypatch.setattr(section, "type", OptimOfALaterRelease)


@pytest.fixture(autouse=True)
def _in_the_workspace(monkeypatch):
    shutil.copytree(WORKSPACE, Path.cwd(), dirs_exist_ok=True)
    Path("stored_runs").rename("runs")
    for file in Path("runs").rglob("config.yaml"):
        file.write_text(file.read_text().replace("HERE", str(Path.cwd())))
    _add_a_key(monkeypatch)
    monkeypatch.delitem(sys.modules, "class_means", raising=False)
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    sys.modules.pop("class_means", None)


@pytest.fixture
def steps(monkeypatch):
    """The classifier steps that are taken. Fitting or sampling a generator fails the test."""
    taken, step = [], Classifier.training_step

    def counted(self, batch, batch_idx):
        taken.append(batch_idx)
        return step(self, batch, batch_idx)

    monkeypatch.setattr(Classifier, "training_step", counted)
    for method in ("save", "sample_batch"):
        monkeypatch.setattr(Generator, method, lambda *_: pytest.fail("the cache was not used"))
    return taken


def finished():
    return {file: file.read_bytes() for file in Path("runs").rglob("results.json")}


def fields(value, path=""):
    if isinstance(value, list):
        return {found for item in value for found in fields(item, f"{path}[]")} | {path}
    if isinstance(value, dict) and path != ".seconds":
        return {path}.union(*(fields(item, f"{path}.{key}") for key, item in value.items()))
    return {path}


@pytest.mark.parametrize("moved", [False, True], ids=["default folder", "out"])
@pytest.mark.parametrize(
    "name", [x for x in PINS["commands"] if x not in ("prediction", "stopped_photos")]
)
@pytest.mark.slow
def test_stored_work_is_found_and_none_of_it_is_repeated(name, moved, steps):
    command, folder = PINS["commands"][name].values()
    if moved:
        folder = Path(folder).rename("runs/moved")
        command += f" out={folder}"
    before, folders = finished(), set(Path("runs").iterdir())
    assert main(command.split()) == 0
    assert len(steps) == STEPS_LEFT.get(name, 0)
    assert Path(folder, "results.json").exists()
    assert finished().items() >= before.items()
    assert set(Path("runs").iterdir()) == folders


@pytest.mark.parametrize("moved", [False, True], ids=["default folder", "out"])
@pytest.mark.slow
def test_a_stored_study_widens_by_its_new_cells_alone(moved, steps):
    command, folder = PINS["commands"]["half_study"].values()
    if moved:
        folder = Path(folder).rename("runs/moved")
        command += f" out={folder}"
    assert main(command.replace("mG=10", "study.mG=[10,20]").split()) == 0
    assert len(steps) == STEPS_LEFT["half_study"] + 2 * 4
    assert len(json.loads(Path(folder, "results.json").read_text())["cells"]) == 6


@pytest.mark.parametrize(
    "name", [x for x in PINS["commands"] if "stop" not in x and "half" not in x]
)
@pytest.mark.slow
def test_a_new_run_has_every_field_that_the_stored_one_has(name):
    command, folder = PINS["commands"][name].values()
    assert main([*command.split(), "out=again"]) == 0
    old, new = (json.loads(Path(x, "results.json").read_text()) for x in (folder, "again"))
    assert fields(old) <= fields(new)


def test_a_new_study_has_every_field_that_a_stored_one_has():
    assert main([*PINS["commands"]["half_study"]["command"].split(), "study.seeds=1"]) == 0
    (new,) = Path("runs").glob("study-*/results.json")
    old = WORKSPACE.parent / "study" / "results.json"
    kept = fields(json.loads(old.read_text())) - {f".{key}" for key in REMOVED_KEYS}
    assert kept <= fields(json.loads(new.read_text()))


def test_a_stored_classifier_prepares_photographs_as_it_did():
    found = gda_lightning.load_classifier("runs/photos").probabilities(
        sorted(Path("photos").glob("*/*"))
    )
    np.testing.assert_allclose(found, np.load("probabilities.npy"), atol=1e-5)


def without_removed_keys(settings):
    study = {x: y for x, y in settings.get("study", {}).items() if f"study.{x}" not in REMOVED_KEYS}
    kept = {x: y for x, y in settings.items() if x not in ("config_dir", "scaled")}
    return kept | ({"study": study} if study else {})


def holds(new, old):
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return (new, type(new)) == (old, type(old))


@pytest.mark.parametrize("line", PINS["settings"])
def test_a_command_resolves_to_the_settings_that_it_did(line):
    expected = json.dumps(PINS["settings"][line]).replace("HERE", Path.cwd().as_posix())
    line += " study.protocol=grid" * line.startswith("study")  # Today's tune the baseline.
    # Each of these now defaults to null, which means the same for these commands.
    line += " certify.prior_share=0.5" * line.startswith("certify")
    line += " generator.sampling.steps=50" * ("generator=diffusers" in line)
    assert holds(resolved(line), without_removed_keys(json.loads(expected)))


def everything(folder):
    return {x: x.read_bytes() for x in Path(folder).rglob("*") if x.is_file() and x.name != ".lock"}


@pytest.mark.parametrize("place", ["runs/stopped", "runs/files-none-mG0-seed0-0a1b2c"])
def test_a_stopped_run_whose_photographs_now_read_differently_says_so(place, steps, capsys):
    command, folder = PINS["commands"]["stopped_photos"].values()
    before = everything(Path(folder).rename(place))
    words = command.split() if place == folder else command.split()[:-1]
    assert main(words) == 2
    assert "its images are now read or split differently" in capsys.readouterr().err
    assert not steps
    assert everything(place) == before


def test_a_finished_run_whose_photographs_now_read_differently_says_so(steps, capsys):
    command, folder = PINS["commands"]["photos"].values()
    before = everything(folder)
    assert main(command.split()) == 0
    assert "These are its stored results" in "".join(capsys.readouterr())
    assert everything(folder) == before


def test_a_new_run_beside_stored_ones_takes_todays_defaults():
    command, _ = PINS["commands"]["stopped_photos"].values()
    fresh = gda_lightning.train(*command.split()[1:-1], seed=1)
    assert fresh["preparation"]["fit"] == "stretch"


@pytest.mark.slow
def test_a_stored_run_continues_where_a_config_file_names_its_folder(steps):
    command, folder = PINS["commands"]["stopped"].values()
    Path(folder).rename("elsewhere")
    shutil.rmtree("runs")
    preset = "# @package _global_\ndefaults: [digits, _self_]\nout: elsewhere\n"
    Path("conf/data/mine.yaml").write_text(preset)
    assert main([*command.split(), "data=mine", "--config-dir", "conf"]) == 0
    assert len(steps) == STEPS_LEFT["stopped"]


def test_a_removed_key_still_finds_its_stored_run_and_starts_no_other(steps, capsys):
    command, _ = PINS["commands"]["finished"].values()
    assert main([*command.split(), "defaults_of=1"]) == 0
    assert main([*command.split(), "defaults_of=1", "seed=7"]) == 2
    assert "defaults_of=1 no longer exists" in capsys.readouterr().err
    assert not steps


def test_a_new_key_counts_once_it_is_used(capsys):
    command, folder = PINS["commands"]["finished"].values()
    assert main([*command.split(), "optim.nesterov=true", f"out={folder}"]) == 2
    assert "optim.nesterov was False, is True" in capsys.readouterr().err
    folders = {
        RunSettings.read({"data": "digits", "optim.nesterov": x}).folder for x in (False, True)
    }
    assert len(folders) == 2


def test_every_public_signature_takes_the_calls_that_it_did():
    found = signatures()
    for name, old in PINS["signatures"].items():
        by_place = [x for x in old if x.startswith("POSITIONAL")]
        assert found[name][: len(by_place)] == by_place, name
        assert set(old) <= set(found[name]), name
        assert not [x for x in set(found[name]) - set(old) if x.endswith("required")], name
