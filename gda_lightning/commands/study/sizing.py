"""A study takes its data and presets from the hardware that its cells will run on."""

from contextlib import AbstractContextManager, nullcontext

from gda_lightning.config import rules
from gda_lightning.config.command import Overrides
from gda_lightning.engine.hardware import assuming_gpus

USUAL_SLURM_GPUS = 1


def sized_for_cells(keys: Overrides) -> AbstractContextManager[None]:
    """`keys` are a study's, by dotted name."""
    if keys.get("defaults_of") == 1:  # Release 0.1 went by the machine that it was started on.
        return nullcontext()
    if keys.get("trainer.accelerator") in ("cpu", "mps"):
        return assuming_gpus(0)
    if keys.get("study.launcher") == "slurm":
        name = "study.slurm.gpus"
        return assuming_gpus(rules.count()(name, keys.get(name, USUAL_SLURM_GPUS)))
    return nullcontext()
