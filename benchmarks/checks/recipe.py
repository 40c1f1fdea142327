"""Runs the paper's CIFAR-10 recipe on the real images alone, for a tenth of its epochs."""

import gda_lightning
from checks.parts import Check, status

SHORTENED = {"mG": 0, "epochs": 10, "monitor.evaluations": 2}
SMOKE_TEST = {
    "mG": 0,
    "mS": 40,
    "steps": 2,
    "batch_size": 8,
    "model.width": 4,
    "monitor.evaluations": 1,
}
# These keys repeat the preset of data=cifar10, for a copy of it in class folders.
AS_FILES = {"data": "files", "data.validation": 0, "batch_size": 512, "optim.lr": 0.2}
MIN_ACCURACY = 0.7  # This only shows that the network learns. It should reach far more.


def run(check: Check) -> dict:
    if not check.cifar10:
        return {"status": "skipped", "reason": "Give the data as CIFAR10=PATH."}
    keys = AS_FILES if (check.cifar10 / "train").is_dir() else {"data": "cifar10"}
    budget = SHORTENED if check.on_gpu else SMOKE_TEST
    keys = keys | budget | {"trainer.accelerator": check.accelerator}
    results = gda_lightning.train(**keys, **{"data.path": str(check.cifar10)}, cache="cache")
    accuracy = results["test"]["accuracy"]
    return {
        "status": status(accuracy > MIN_ACCURACY or not check.on_gpu),
        "keys": keys,
        "test_accuracy": accuracy,
        "training_seconds": results["seconds"]["train"],
    }
