"""A study that is submitted from a login node or from another job, to a stand-in for sbatch."""

import os
from pathlib import Path

import pytest
from PIL import Image

import gda_lightning
from gda_lightning.commands.study import costs
from gda_lightning.commands.study.config import StudySettings
from gda_lightning.commands.study.slurm import SubmititWorker
from gda_lightning.engine import gpus
from gda_lightning.errors import RunError
from tests.helpers import random_images

ON_SLURM = {"study.launcher": "slurm"}
SUBMITTING_JOB = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_MEM_PER_CPU": "100"}
SUBMITTING_JOB |= {"SLURM_CPU_BIND": "mask_cpu:0x1", "CUDA_VISIBLE_DEVICES": "3"}
CLUSTER = {"SLURM_CONF": "/cluster/slurm.conf", "SBATCH_ACCOUNT": "lab"}


@pytest.fixture(autouse=True)
def _on_a_login_node(monkeypatch):
    monkeypatch.setattr(gpus, "survey", gpus.Gpus)
    Path("bin").mkdir()
    for name in ("sbatch", "srun"):
        Path("bin", name).write_text("#!/bin/sh\nenv > seen; echo Submitted batch job 8\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}")


def test_a_trial_inherits_the_clusters_variables_and_not_the_submitting_jobs(monkeypatch):
    for name, value in (SUBMITTING_JOB | CLUSTER).items():
        monkeypatch.setenv(name, value)
    settings = StudySettings.read(ON_SLURM | {"data": "digits", "study.slurm.cpus": 6})
    SubmititWorker(settings, {}).start("os:getpid")
    seen = dict(line.partition("=")[::2] for line in Path("seen").read_text().splitlines())
    assert not seen.keys() & SUBMITTING_JOB
    assert seen.items() >= CLUSTER.items()
    assert os.environ["SLURM_NTASKS"] == "4"
    (script,) = settings.folder.glob("jobs/8_submission.sh")
    assert "--cpus-per-task=6" in script.read_text().partition("\nsrun ")[2]


@pytest.mark.slow
def test_a_job_without_its_gpu_fails_with_the_reason(monkeypatch):
    monkeypatch.setattr(gpus, "survey", lambda: gpus.Gpus(1))
    settings = StudySettings.read({"data": "digits", "study.launcher": "submitit_local"})
    worker = SubmititWorker(settings, {"CUDA_VISIBLE_DEVICES": ""})
    worker.start("os:getpid")
    with pytest.raises(RunError, match="sized for a GPU"):
        worker.result()


@pytest.mark.parametrize(
    ("here", "keys", "data"),
    [
        (0, {}, "cifar10"),
        (
            0,
            {"trainer.accelerator": "cuda", "trainer.devices": 2, "study.slurm.gpus": 2},
            "cifar10",
        ),
        (1, {"study.slurm.gpus": 0}, "digits"),
    ],
)
def test_the_default_data_follows_the_jobs_gpus(here, keys, data, monkeypatch):
    monkeypatch.setattr(gpus, "survey", lambda: gpus.Gpus(here))
    assert StudySettings.read(ON_SLURM | keys).data.name == data


@pytest.mark.slow
def test_a_login_node_plans_the_trials_that_a_gpu_machine_would(monkeypatch, capsys):
    for number, image in enumerate(random_images(60, (150, 160, 3)).images):
        Path(folder := f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"{folder}/{number}.jpg")
    keys = {"data.path": "photos", "model": "resnet18", "generator": "gaussian"}
    keys |= {"study.protocol": "grid", "study.seeds": 1, "study.dry_run": True}
    planned = gda_lightning.study(**keys, **ON_SLURM)
    assert planned["estimated_seconds"] is None
    assert "only a dry run on a GPU node" in capsys.readouterr().out
    monkeypatch.setattr(gpus, "survey", lambda: gpus.Gpus(1))
    monkeypatch.setattr(costs, "can_be_timed", lambda _: False)
    assert gda_lightning.study(**keys)["cells"] == planned["cells"]
