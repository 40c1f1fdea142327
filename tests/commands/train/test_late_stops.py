"""A run that is stopped after its last training step repeats no step, and changes no result."""

import json
import os
import pkgutil
import signal
import sys
from contextlib import nullcontext
from itertools import count
from pathlib import Path
from unittest import mock

import pytest
from torch import nn

import gda_lightning
from gda_lightning.classifier import Classifier
from gda_lightning.datamodules import GDADataModule
from gda_lightning.engine.fitting import Session
from gda_lightning.engine.launch import launch
from gda_lightning.engine.ranks import Ranks
from gda_lightning.errors import RunError
from tests.helpers import QUICK, random_images, tiny

pytestmark = pytest.mark.slow

# The last ordinary checkpoint is at step 4 of 6.
KEYS = {**QUICK, "checkpoint_every": 4}
CERTIFY = {**KEYS, "mS": 100, "certify.steps": 2, "certify.draws": 5, "certify.prior_widths": 0.03}
TRAINING_STEP = "gda_lightning.classifier:Classifier.training_step"
LAST_GAP = "gda_lightning.callbacks:GapMonitor.measure"
TEST_SCORES = "gda_lightning.classifier:Classifier.test_step"
STORING = "gda_lightning.commands.train.command:save_classifier"
GENERATOR_STEP = "gda_lightning.generators.training:GeneratorTraining.update_average"


def terminate():
    signal.raise_signal(signal.SIGTERM)


def crash():
    raise ZeroDivisionError


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def stopping(target, stop, at_call=1):
    """Patch the function "module:name" so that `stop` runs just before one of its calls."""
    original, calls = pkgutil.resolve_name(target), count(1)

    def patched(*arguments, **keywords):
        if next(calls) == at_call:
            stop()
        return original(*arguments, **keywords)

    return mock.patch(target.replace(":", "."), patched)


@pytest.fixture(autouse=True)
def _sigterm_spares_pytest():
    """Stand in for the default action of SIGTERM, which ends the process at once."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    yield
    signal.signal(signal.SIGTERM, before)


def stop_run(verb, keys, target, stop, at_call=1):
    expected = ZeroDivisionError if stop is crash else SystemExit
    with stopping(target, stop, at_call), pytest.raises(expected) as stopped:
        getattr(gda_lightning, verb)(**keys, out="cut", cache="cache")
    assert stop is crash or stopped.value.code == 128 + signal.SIGTERM
    assert not Path("cut/results.json").exists()


def continue_run(verb, keys, step=TRAINING_STEP):
    """Finish the stopped run, and return how many steps that took."""
    original = pkgutil.resolve_name(step)
    with mock.patch(step.replace(":", "."), autospec=True, side_effect=original) as steps:
        getattr(gda_lightning, verb)(**keys, out="cut", cache="cache")
    return steps.call_count


def assert_same_as_unbroken(verb, keys):
    getattr(gda_lightning, verb)(**keys, out="whole", cache="other cache")
    assert_same_results()


def assert_same_results():
    found, expected = (json.loads(Path(x, "results.json").read_text()) for x in ("cut", "whole"))
    for results in (found, expected):
        del results["seconds"]
        results.pop("resumed_from_step", None)
        (results.get("provenance") or {}).pop("generator_file", None)
    assert found == expected
    for file in [*Path("whole").rglob("*.safetensors"), *Path("whole").rglob("metrics.csv")]:
        assert Path("cut", *file.parts[1:]).read_bytes() == file.read_bytes()
    assert not list(Path().rglob("final.ckpt"))


@pytest.mark.parametrize(
    ("target", "stop"),
    [(LAST_GAP, terminate), (LAST_GAP, crash), (TEST_SCORES, terminate), (STORING, crash)],
)
def test_a_stop_during_the_final_evaluation_repeats_no_step(target, stop):
    stop_run("train", KEYS, target, stop)
    assert continue_run("train", KEYS) == 0
    assert json.loads(Path("cut/results.json").read_text())["resumed_from_step"] == 6
    assert_same_as_unbroken("train", KEYS)


@pytest.mark.parametrize("stop", [terminate, crash])
def test_the_same_holds_for_a_budget_in_epochs_without_checkpoints(stop):
    keys = {**QUICK, "mG": 0, "steps": None, "epochs": 2, "checkpoint_every": None}
    stop_run("train", keys, LAST_GAP, stop)
    assert continue_run("train", keys) == 0
    assert_same_as_unbroken("train", keys)


def train_on_a_rank(keys, target=None, stop=None):
    with stopping(target, stop) if target else nullcontext():
        gda_lightning.train(**keys)


@pytest.mark.parametrize(("target", "stop"), [(TEST_SCORES, terminate), (LAST_GAP, kill)])
def test_two_processes_repeat_no_step_either(target, stop):
    function, keys = f"{__name__}:train_on_a_rank", {**KEYS, "mG": 0, "trainer.devices": 2}
    number = signal.SIGTERM if stop is terminate else signal.SIGKILL
    with pytest.raises(RunError, match=f"status -{number:d}"):
        launch(2, function, keys | {"out": "cut"}, target, stop)
    launch(2, function, keys | {"out": "cut"}, TRAINING_STEP, crash)
    launch(2, function, keys | {"out": "whole"})
    assert_same_results()


@pytest.mark.parametrize(("stop", "networks_trained"), [(terminate, 1), (crash, 1), (crash, 2)])
def test_certify_trains_each_network_once(stop, networks_trained):
    certifying = "gda_lightning.commands.certify.split:certify_tail"
    stop_run("certify", CERTIFY, certifying, stop, at_call=networks_trained)
    assert continue_run("certify", CERTIFY) == 6 * (2 - networks_trained)
    assert_same_as_unbroken("certify", CERTIFY)


def test_stability_swaps_are_trained_once():
    keys = {**KEYS, "mG": 0, "stability.swaps": 1}
    stop_run("train", keys, TRAINING_STEP, crash, at_call=2 * 6 + 1)
    assert continue_run("train", keys) == 2 * 6  # These are the other seed and the run itself.
    assert not Path("cut/checkpoints/stability").exists()
    assert_same_as_unbroken("train", keys)


@pytest.mark.parametrize(
    ("name", "target", "stop", "at_call"),
    [
        ("edm", GENERATOR_STEP, terminate, 6),
        ("edm", "gda_lightning.generators:Generator.save", crash, 1),
        ("cdcgan", "gda_lightning.generators:Generator.save", terminate, 1),
    ],
)
def test_a_generator_that_was_fitted_but_not_saved_repeats_no_step(name, target, stop, at_call):
    keys = {**KEYS, **tiny(name), "mG": 20}
    stop_run("sample", keys, target, stop, at_call)
    assert continue_run("sample", keys, GENERATOR_STEP) == 0
    assert_same_as_unbroken("sample", keys)


def test_each_fit_of_a_session_resumes_only_from_its_own_checkpoint(tmp_path):
    session = Session(Ranks({"accelerator": "cpu"}), tmp_path, checkpoint_every=100)

    def resumed_from(name):
        classifier = Classifier(nn.Sequential(nn.Flatten(), nn.Linear(64, 10)), 10)
        return session.fit(classifier, GDADataModule(random_images(8), batch_size=4, steps=3), name)

    assert [resumed_from(name) for name in ("first", "second", "second")] == [0, 0, 3]
