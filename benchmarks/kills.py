"""Kills a run at random moments, and compares its weights with an undisturbed run's.

It needs Linux. The argument is the number of kills. Each attempt is forked, so that no kill
is spent on imports.
"""

import logging
import os
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import sklearn.datasets  # noqa: F401
import torch
import torch._dynamo
from common import start
from safetensors.torch import load_file

import gda_lightning
import gda_lightning.commands.train.command
from gda_lightning.errors import counted

SETTINGS = """data=digits generator=edm generator.steps=150 generator.batch_size=32 mG=6000
    steps=60 batch_size=16 model.width=4 checkpoint_every=7 monitor.evaluations=2
    monitor.samples=200 quality.samples=10 trainer.accelerator=cpu""".split()  # noqa: SIM905


def attempt(folder: Path, seconds: float) -> bool:
    """Start the run, kill it after that time, and return whether it had finished."""
    child = os.fork()
    if not child:
        gda_lightning.train(*SETTINGS, out=folder / "run", cache=folder / "cache")
        os._exit(0)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        done, status = os.waitpid(child, os.WNOHANG)
        if done:
            if status:
                sys.exit("An attempt failed.")
            return True
        time.sleep(0.002)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    return False


def stage(folder: Path) -> str:
    marks = {"pool.npz": "training", "generator.safetensors": "sampling", "config.yaml": "fitting"}
    return next((name for file, name in marks.items() if any(folder.rglob(file))), "starting")


if __name__ == "__main__":
    logging.getLogger("gda_lightning").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    root, wanted, rng = start("kills"), int(sys.argv[1]), random.Random(0)
    began, kills, runs = time.monotonic(), Counter(), 0
    attempt(root / "whole", 600)
    whole, expected = time.monotonic() - began, load_file(root / "whole/run/model.safetensors")
    while kills.total() < wanted:
        runs += 1
        folder = root / str(runs)
        while not attempt(
            folder, rng.uniform(0.05, 0.55) * whole if kills.total() < wanted else 600
        ):
            kills[stage(folder)] += 1
        found = load_file(folder / "run/model.safetensors")
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
    tally = f"{counted(kills.total(), 'kill')} in {counted(runs, 'run')}"
    print(f"{tally}, all with identical weights: {dict(kills)}")
