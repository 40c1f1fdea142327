"""Trains the same run with and without torch.compile, and compares their accuracies."""

import gda_lightning
from checks.parts import Check, status
from checks.speed_goals import compile_failures

SETTINGS = {"data": "digits", "mG": 0, "mS": 900, "steps": 400, "brief": True, "cache": "cache"}
MIN_ACCURACY = 0.93  # It reaches about 98% on a CPU.
TOLERANCE = 0.025  # Rounding moves the accuracy about as another seed does.


def run(check: Check) -> dict:
    if not check.on_gpu:
        return {"status": "skipped", "reason": "It needs a GPU."}
    keys = SETTINGS | {"trainer.accelerator": check.accelerator}
    with compile_failures() as failures:
        plain, compiled = (
            gda_lightning.train(**keys, compile=x, out=f"compiled-{x}")["test"]["accuracy"]
            for x in (False, True)
        )
    is_accurate = compiled >= MIN_ACCURACY and abs(compiled - plain) <= TOLERANCE
    found = {"status": status(is_accurate and not failures), "plain": plain, "compiled": compiled}
    return found | ({"reason": failures[0]} if failures else {})
