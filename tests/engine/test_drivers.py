"""Machines whose GPU torch cannot use, with a stand-in for NVIDIA's libraries."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from gda_lightning.commands.table import COMMANDS
from gda_lightning.engine import gpus
from gda_lightning.engine.config import TrainerSettings
from gda_lightning.errors import InputError
from gda_lightning.run.inputs import load_data
from tests.helpers import QUICK, as_arguments, random_images

LIBRARY = """
int cuInit(unsigned flags) { return STATUS; }
int cuDriverGetVersion(int *version) { *version = DRIVER; return 0; }
int cuDeviceGetCount(int *count) { *count = STATUS ? 0 : 3; return STATUS; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
    int capability = device < GOOD ? 86 : 35;
    *value = which == 75 ? capability / 10 : capability % 10;
    return 0;
}
int nvmlInit(void) { return 0; }
int nvmlDeviceGetCount_v2(int *count) { *count = 3; return 0; }
"""
SURVEY = """import sys
from gda_lightning.engine.gpus import survey
print(*survey(), 'torch' in sys.modules)"""


@pytest.fixture
def driver():
    if sys.platform != "linux" or not shutil.which("cc") or not torch.version.cuda:
        pytest.skip("needs Linux, a C compiler and a CUDA build of torch")

    def build(status=0, version=99000, good=3):
        values = [f"-DSTATUS={status}", f"-DDRIVER={version}", f"-DGOOD={good}"]
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", "libcuda.so.1", *values]
        subprocess.run(command, input=LIBRARY, text=True, check=True)
        shutil.copy("libcuda.so.1", "libnvidia-ml.so.1")
        return {"LD_LIBRARY_PATH": str(Path.cwd())}

    return build


@pytest.mark.parametrize(
    ("machine", "found"),
    [
        ({}, "3 None False"),
        ({"status": 100}, "0 None False"),
        ({"status": 803}, "0 NVIDIA's driver fails with error 803"),
        ({"version": 11040}, "0 NVIDIA's driver supports CUDA 11.4"),
        pytest.param({"good": 1}, "1 this torch has no kernels for GPU 1", marks=pytest.mark.slow),
    ],
)
def test_only_usable_gpus_count(machine, found, driver, python):
    assert python("-c", SURVEY, **driver(**machine)).stdout.startswith(found)


@pytest.mark.slow
def test_with_an_old_driver_the_default_run_takes_the_cpu_and_says_why(driver, python):
    keys = {x: y for x, y in QUICK.items() if x not in ("data", "mG", "trainer.accelerator")}
    command, machine = (
        ["-m", "gda_lightning", "train", "mG=0", *as_arguments(keys)],
        driver(version=11040),
    )
    # First without running, as the other default is a download.
    assert "name: digits" in python(*command, "--cfg", "job", **machine).stdout
    done = python(*command, **machine)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("on the CPU, because NVIDIA's driver supports CUDA 11.4") == 1
    refused = python(*command, "trainer.accelerator=cuda", **machine)
    assert (refused.returncode, "Update the driver" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("card", "built", "runs"),
    [
        ((6, 1), "sm_50 sm_60 sm_90", True),
        ((7, 0), "sm_75 sm_80", False),
        ((12, 0), "sm_80 sm_90a", False),
        ((12, 1), "sm_100 sm_120", True),
        ((13, 0), "sm_120 compute_120", True),
    ],
)
def test_kernels_run_where_cudas_compatibility_rules_say(card, built, runs):
    assert gpus.has_kernels_for(card, built.split()) == runs


def test_the_cpu_of_a_gpu_machine_gets_the_settings_and_pixels_of_any_cpu(monkeypatch):
    for number, image in enumerate(random_images(20, (150, 160, 3)).images):
        Path(folder := f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"{folder}/{number}.jpg")

    def planned(count, accelerator):
        monkeypatch.setattr(gpus, "survey", lambda: gpus.Gpus(count))
        settings = COMMANDS["train"].read(
            {"data.path": "photos", "trainer.accelerator": accelerator}
        )
        return settings.steps, settings.model.width, load_data(settings).train.shape

    assert planned(1, "cpu") == planned(0, "auto")
    assert planned(1, "auto")[1:] == (64, (64, 64, 3))


def test_apples_gpu_is_taken_on_a_mac_alone(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    with pytest.raises(InputError, match="needs a Mac"):
        TrainerSettings.from_values({"accelerator": "mps"})
    monkeypatch.setattr(sys, "platform", "darwin")
    assert TrainerSettings.from_values({"accelerator": "mps"}).device_type == "mps"
    with pytest.raises(InputError, match="one GPU"):
        TrainerSettings.from_values({"accelerator": "mps", "devices": 2})
