"""The paper's CIFAR-10 recipe on the real images alone, for a tenth of its epochs."""

import gda_lightning
from checks.parts import Check, status

SHORTENED = {"mG": 0, "epochs": 10, "monitor.evaluations": 2}
TOKEN = {"mG": 0, "mS": 40, "steps": 2, "batch_size": 8, "model.width": 4, "monitor.evaluations": 1}
# What data=cifar10 sets, for a copy in class folders.
AS_FILES = {"data": "files", "data.validation": 0, "batch_size": 512, "optim.lr": 0.2}
LEAST_ACCURACY = 0.7  # Far below what it should reach. It tells learning from not learning.


def run(check: Check) -> dict:
    if not check.cifar10:
        return {"status": "skipped", "reason": "Give the data as CIFAR10=PATH."}
    keys = AS_FILES if (check.cifar10 / "train").is_dir() else {"data": "cifar10"}
    keys = (
        keys | (SHORTENED if check.on_gpu else TOKEN) | {"trainer.accelerator": check.accelerator}
    )
    results = gda_lightning.train(**keys, **{"data.path": str(check.cifar10)}, cache="cache")
    accuracy = results["test"]["accuracy"]
    return {
        "status": status(accuracy > LEAST_ACCURACY or not check.on_gpu),
        "keys": keys,
        "test_accuracy": accuracy,
        "training_seconds": results["seconds"]["train"],
    }
