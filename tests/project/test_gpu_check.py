"""`make gpu-check`, small and on a simulated device."""

import importlib
import json
import os
import sys
import time
from pathlib import Path

import pytest
import torch
from torchvision import datasets

from gda_lightning.config.files import choices
from gda_lightning.engine import compiling
from gda_lightning.engine.compiling import CompiledFor
from tests import stand_ins
from tests.helpers import ROOT, random_images

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it forks")


@pytest.fixture
def checks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return lambda name: importlib.import_module(f"checks.{name}")


@pytest.mark.slow
def test_every_part_and_every_component_passes(python):
    sets = (random_images(count, (32, 32, 3)) for count in (100, 20))
    stand_ins.write_cifar(Path("cifar.tar.gz"), datasets.CIFAR10, *sets, list("abcdefghij"))
    options = "--small", "--json", "found.json", "--cifar10", "cifar.tar.gz", "--patience", 3
    done = python(ROOT / "benchmarks/gpu_check.py", *options)
    found = json.loads(Path("found.json").read_text())
    parts = found["parts"]
    assert done.returncode == 0, "\n".join(x.get("log", "") for x in parts.values())
    assert [name for name, x in parts.items() if x["status"] != "passed"] == ["tests", "compiling"]
    assert set(parts["tests"]["tests"].values()) == {"skipped"}
    for group in ("generator", "model", "augment"):
        assert {run[group] for run in parts["components"]["runs"]} == set(choices(group))
    assert min(run["operations_on_the_device"] for run in parts["components"]["runs"]) > 100
    assert {goal["status"] for goal in found["goals"].values()} == {"unmeasured"}
    assert not list(Path().glob("gpu-check-*"))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_part_that_fails_dies_or_hangs_costs_only_itself(checks):
    planted = {
        "fails": lambda _: 1 / 0,
        "dies": lambda _: os._exit(3),
        "lacks an extra": lambda _: importlib.import_module("peft.absent"),
        "lacks our own module": lambda _: importlib.import_module("gda_lightning.absent"),
        "passes": lambda _: {"status": "passed"},
        "hangs": lambda _: time.sleep(60),
    }
    parts = checks("parts")
    check, hangs = parts.Check(Path.cwd(), False), {"hangs": planted.pop("hangs")}
    found = parts.run_together(planted, check, 60) | parts.run_together(hangs, check, 0.1)
    statuses = ["failed", "failed", "skipped", "failed", "passed", "timed out"]
    assert [x["status"] for x in found.values()] == statuses
    assert "ZeroDivisionError" in found["fails"]["reason"]


def test_the_goals_are_judged_in_their_own_directions(checks):
    figures = {"times_the_plain_loop": 3.5, "minutes_for_the_paper_run": 35}
    assert [x["status"] for x in checks("speed_goals").judged(figures).values()] == [
        "met",
        "unmeasured",
        "missed",
    ]
    # 105M images at 100,000 a second, and 4M evaluated at 400,000.
    rates = {"train": {"ours": {"median": 1e5}}, "eval": {"ours": {"median": 4e5}}}
    assert checks("speed_goals").comparisons.paper_minutes(rates) == pytest.approx(1060 / 60)


def test_speed_fails_if_compiling_fell_back(checks, monkeypatch):
    def training(bench):
        CompiledFor(1)(torch.nn.Identity(), torch.zeros(1))

    goals = checks("speed_goals")
    monkeypatch.setattr(compiling, "_compiled_forward", lambda: 1 / 0)
    monkeypatch.setattr(goals.comparisons, "training", training)
    monkeypatch.setattr(goals.comparisons, "evaluation", lambda bench: None)
    found = goals.run(checks("parts").Check(Path.cwd(), False))
    assert (found["status"], "division by zero" in found["reason"]) == ("failed", True)
