"""What the release of format 1 stored and offered, as `stored/pin_release.py` recorded it."""

import dataclasses
import hashlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import gda_lightning
from gda_lightning.classifier import Classifier
from gda_lightning.cli import main
from gda_lightning.commands.table import COMMANDS
from gda_lightning.commands.train.config import Optim, RunSettings
from gda_lightning.config import key, rules
from gda_lightning.config.keys import flatten
from gda_lightning.config.overrides import parse
from gda_lightning.generators import Generator
from tests.helpers import ROOT
from tests.stored.pin_release import resolved, signatures

WORKSPACE = ROOT / "tests" / "stored" / "format_1" / "workspace"
PINS = json.loads((WORKSPACE / "pins.json").read_text())
STEPS_LEFT = {"stopped": 3, "stopped_photos": 3, "half_study": 2}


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
@pytest.mark.parametrize("name", [x for x in PINS["commands"] if x != "prediction"])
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


@pytest.mark.parametrize("name", [x for x in PINS["commands"] if x not in STEPS_LEFT])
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
    assert fields(json.loads(old.read_text())) <= fields(json.loads(new.read_text()))


def test_a_stored_classifier_prepares_photographs_as_it_did():
    found = gda_lightning.load_classifier("runs/photos").probabilities(
        sorted(Path("photos").glob("*/*"))
    )
    np.testing.assert_allclose(found, np.load("probabilities.npy"), atol=1e-5)


def holds(new, old):
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return (new, type(new)) == (old, type(old))


@pytest.mark.parametrize("line", PINS["settings"])
def test_a_command_resolves_to_the_settings_that_it_did(line):
    expected = json.dumps(PINS["settings"][line]).replace("HERE", Path.cwd().as_posix())
    line += " defaults_of=1" * line.startswith("study")  # Today's tune the baseline.
    assert holds(resolved(line), json.loads(expected))


@pytest.mark.parametrize(
    ("line", "name"), json.loads((WORKSPACE / "default_folders.json").read_text()).items()
)
def test_a_command_names_the_folder_that_it_did(line, name):
    verb, *words = line.replace("--config-dir conf", "").split()
    words += ["defaults_of=1"] * ("model=timm" in line or "model=effnet" in line)
    command = COMMANDS[verb]
    assert command.read(parse(words, command.kind.all_keys()), "conf").folder.name == name


def test_a_stopped_run_on_photographs_is_found_under_the_name_that_format_1_gave_it(steps):
    command, folder = PINS["commands"]["stopped_photos"].values()
    stored = yaml.safe_load(Path(folder, "config.yaml").read_text())
    left_out = (
        "format",
        "command",
        "inputs",
        "out",
        "cache",
        "logger",
        "wandb",
        "checkpoint_every",
        "compile",
    )
    counted = dict(flatten({name: x for name, x in stored.items() if name not in left_out}))
    stamp = hashlib.sha256(json.dumps(["train", counted], sort_keys=True).encode()).hexdigest()[:6]
    Path(folder).rename(f"runs/files-none-mG0-seed0-{stamp}")
    assert main(command.split()[:-1]) == 0
    assert len(steps) == STEPS_LEFT["stopped_photos"]

    fresh = gda_lightning.train(*command.split()[1:-1], seed=1)
    assert (fresh["preparation"]["fit"], fresh["preparation"]["reader"]) == ("stretch", 2)


def test_a_stored_run_continues_where_a_config_file_names_its_folder(steps):
    command, folder = PINS["commands"]["stopped_photos"].values()
    Path(folder).rename("elsewhere")
    shutil.rmtree("runs")
    preset = "# @package _global_\ndefaults: [files, _self_]\nout: elsewhere\n"
    Path("conf/data/mine.yaml").write_text(preset)
    assert main([*command.split()[:-1], "data=mine", "--config-dir", "conf"]) == 0
    assert len(steps) == STEPS_LEFT["stopped_photos"]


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
