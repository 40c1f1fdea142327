"""Kills a run after a checkpoint, and compares its continuation with an undisturbed run."""

import os
import signal
from pathlib import Path

from safetensors.torch import load_file

import gda_lightning
from checks.parts import FORK, Check, status
from gda_lightning.classifier import Classifier

STEPS = 12
CHECKPOINT_EVERY = 5
KILLED_AT = 7
SETTINGS = {"data": "digits", "mG": 0, "steps": STEPS, "checkpoint_every": CHECKPOINT_EVERY}
SETTINGS |= {"model.width": 4, "monitor.evaluations": 1, "trainer.deterministic": True}
GPU_TOLERANCE = 1e-3  # On a CPU the weights must be identical.


def _killed(keys: dict) -> None:
    def kill_in_time(self, batch, index: int) -> None:
        if index == KILLED_AT:
            os.kill(os.getpid(), signal.SIGKILL)

    Classifier.on_train_batch_start = kill_in_time
    gda_lightning.train(**keys)


def run(check: Check) -> dict:
    keys = SETTINGS | {"trainer.accelerator": check.accelerator, "cache": "cache"}
    process = FORK.Process(target=_killed, args=(keys | {"out": "killed"},))
    process.start()
    process.join()
    resumed_from = gda_lightning.train(**keys, out="killed")["resumed_from_step"]
    gda_lightning.train(**keys, out="whole")
    found, expected = (load_file(Path(x, "model.safetensors")) for x in ("killed", "whole"))
    difference = max((found[name] - x).abs().max().item() for name, x in expected.items())
    stopped = (process.exitcode, resumed_from) == (-signal.SIGKILL, CHECKPOINT_EVERY)
    return {
        "status": status(stopped and difference <= (GPU_TOLERANCE if check.on_gpu else 0)),
        "resumed_from_step": resumed_from,
        "largest_weight_difference": difference,
    }
