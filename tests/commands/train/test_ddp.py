"""Two processes give what one gives."""

import os
import socket
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from gda_lightning.engine import trainers
from gda_lightning.engine.config import TrainerSettings
from gda_lightning.engine.launch import launch, reserved_port
from gda_lightning.errors import InputError
from gda_lightning.generators import load_generator
from tests.ddp_probe import probe
from tests.helpers import tiny

pytestmark = pytest.mark.slow

TWO = "trainer.devices=2"


def test_measurements_and_one_step_are_the_same_on_one_rank_and_on_two():
    probe({"trainer": {"accelerator": "cpu"}, "folder": "one"})
    launch(
        2,
        "tests.ddp_probe:probe",
        {"trainer": {"accelerator": "cpu", "devices": 2}, "folder": "two"},
    )
    alone = torch.load("one/rank0.pt")
    assert (alone["stepped"]["weights"]["3.bias"] != alone["fixed"]["weights"]["3.bias"]).all()
    for rank in (0, 1):
        shared = torch.load(f"two/rank{rank}.pt")
        assert shared["fixed"]["logged"] == alone["fixed"]["logged"]
        torch.testing.assert_close(shared["stepped"]["weights"], alone["stepped"]["weights"])
        torch.testing.assert_close(shared["in parts"], alone["whole"])
        # DDP settles its buckets after the first step, and the loss is checked at the last.
        assert set(shared["steps that read"]) <= {0, 1, 5}


@pytest.mark.parametrize("name", ["edm", "cdcgan", "stylegan2_ada"])
def test_the_whole_job_runs_on_two_ranks(name, train):
    keys = tiny(name)
    if name == "stylegan2_ada":  # Turn the augmentation on.
        keys |= {"generator.ada_target": 0, "generator.ada_images": 100}
    else:
        keys |= {"trainer.generator_micro_batch": 2}
    results = train(TWO, **keys, mG=1500, checkpoint_every=4, cache="cache")
    assert (results["world_size"], results["steps"], results["test"]["n"]) == (2, 6, 597)
    assert results["real_seen"] + results["synthetic_seen"] == 6 * 16
    assert results["gap"]["heldout"] == pytest.approx(1 - results["validation"]["accuracy"])
    assert len(list(Path("runs").iterdir())) == 1
    file = Path(results["provenance"]["generator_file"])
    with np.load(next(file.parent.glob("pool-*/pool.npz"))) as pool:
        assert np.array_equal(pool["image"][:3000], load_generator(file).sample(3000).images)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems release the port at once")
def test_a_reserved_port_is_given_to_nobody_else():
    with reserved_port() as port, socket.socket() as other, pytest.raises(OSError, match="in use"):
        other.bind(("127.0.0.1", port))


def test_a_mistake_found_by_a_rank_reaches_the_caller(train):
    with pytest.raises(InputError, match="mS=900"):
        train(TWO, mS=1000)


def test_a_launcher_that_starts_too_few_ranks_is_refused(train, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(InputError, match="started 2"):
        train("trainer.devices=4")


@pytest.mark.parametrize("strategy", ["ddp", "ddp_find_unused_parameters_true"])
def test_the_strategy_reaches_lightning(strategy):
    settings = TrainerSettings(accelerator="cpu", devices=2, strategy=strategy)
    with (
        mock.patch.dict(os.environ, LOCAL_RANK="0"),
        mock.patch.object(trainers, "Trainer") as made,
    ):
        trainers.build_trainer(settings, for_generator=False, several_optimizers=False)
    found = made.call_args.kwargs["strategy"]._ddp_kwargs["find_unused_parameters"]
    assert found == (strategy != "ddp")
