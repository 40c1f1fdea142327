"""SLURM's variables, as version 22.05 sets them for each way to start a command."""

import pytest
from torch import nn

from gda_lightning.classifier import Classifier
from gda_lightning.datamodules import GDADataModule
from gda_lightning.engine.clusters import cluster_environment
from gda_lightning.engine.launch import launched_rank, launched_world_size
from gda_lightning.engine.ranks import Ranks
from gda_lightning.errors import InputError
from tests.helpers import random_images

BATCH_SCRIPT = "JOB_ID=2 GTIDS=0 LOCALID=0 NODEID=0 NNODES=1 NODELIST=a NTASKS=2 PROCID=0"
STEP = "STEP_ID=0 STEP_NODELIST=a STEP_NUM_NODES=1 STEP_NUM_TASKS=2 STEP_TASKS_PER_NODE=2"
SECOND_TASK = f"{BATCH_SCRIPT} {STEP} GTIDS=0,1 LOCALID=1 PROCID=1"
ON_TWO_NODES = "STEP_NODELIST=n[07-08] STEP_NUM_NODES=2 STEP_TASKS_PER_NODE=1(x2)"


@pytest.fixture
def slurm(monkeypatch):
    def assign(variables):
        for pair in variables.split():
            monkeypatch.setenv(*f"SLURM_{pair}".split("="))

    return assign


@pytest.mark.parametrize(
    ("variables", "has_terminal", "found"),
    [
        (BATCH_SCRIPT, False, (0, None)),
        (f"{BATCH_SCRIPT} {STEP}", False, (0, None)),
        (f"{BATCH_SCRIPT} STEP_ID=4294967290 STEP_NUM_TASKS=1 PTY_PORT=1", True, (0, None)),
        (f"{BATCH_SCRIPT} {STEP} GTIDS=0,1 PTY_PORT=1", True, (0, None)),
        (SECOND_TASK, False, (1, 2)),
        (f"{SECOND_TASK} PTY_PORT=1", False, (1, 2)),
        (f"{BATCH_SCRIPT} {STEP} {ON_TWO_NODES}", False, (0, 2)),
    ],
    ids=[
        *("sbatch", "sbatch from a step", "salloc", "srun --pty bash"),
        *("srun", "srun from that shell", "srun with one task a node"),
    ],
)
def test_only_sruns_tasks_are_ranks(variables, has_terminal, found, slurm, monkeypatch):
    slurm(variables)
    monkeypatch.setattr("os.ctermid", lambda: "/dev/null" if has_terminal else "absent")
    assert (launched_rank(), launched_world_size()) == found


def test_a_batch_script_without_srun_runs_and_tells_of_idle_tasks(slurm, train, capsys):
    slurm(BATCH_SCRIPT)
    assert train(mG=0)["world_size"] == 1
    assert "SLURM gave this job 2 tasks" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("variables", "keys", "advice"),
    [
        (BATCH_SCRIPT, "num_nodes=2", "srun --nodes=2 --ntasks-per-node=1 --kill-on-bad-exit"),
        (SECOND_TASK, "devices=4", "srun --nodes=1 --ntasks-per-node=4"),
        (f"{SECOND_TASK} {ON_TWO_NODES}", "devices=2", "2 tasks on 2 node"),
    ],
)
def test_processes_that_would_never_meet_are_refused(variables, keys, advice, slurm, train):
    slurm(variables)
    with pytest.raises(InputError, match=advice):
        train(f"trainer.{keys}")


def test_the_ranks_meet_on_their_steps_first_node_at_a_port_of_its_own(slurm):
    slurm(f"{SECOND_TASK} {ON_TWO_NODES} NODELIST=n[01-08] NTASKS=8")
    found = cluster_environment(2)
    assert (found.main_address, found.world_size(), found.global_rank()) == ("n07", 2, 1)
    first_port = found.main_port
    slurm("STEP_ID=1")
    assert found.main_port != first_port


def test_lightning_trains_in_that_environment(slurm):
    slurm(f"{BATCH_SCRIPT} {STEP}")
    trainer = Ranks({"accelerator": "cpu"}).trainer(plugins=[cluster_environment(2)])
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    trainer.fit(Classifier(network, 10), GDADataModule(random_images(8), batch_size=4, steps=2))
    assert trainer.global_step == 2
