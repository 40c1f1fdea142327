"""Which `trainer.*` keys may be set, found without the seconds that importing Lightning takes."""

import ast
from functools import cache

from gda_lightning.errors import InputError, nearest
from gda_lightning.settings import Config
from gda_lightning.system.hardware import installed_file, resolve_devices

USUAL_KEYS = {"accelerator", "devices", "num_nodes", "precision", "sync_batchnorm"}
# Trainer arguments that would make a run's counts or files untrue, and what to use instead.
OWNED_KEYS = {
    **dict.fromkeys(["max_epochs", "min_epochs"], "epochs"),
    **dict.fromkeys(["max_steps", "min_steps", "max_time", "fast_dev_run"], "steps"),
    **dict.fromkeys(["limit_train_batches", "overfit_batches"], "steps"),
    **dict.fromkeys(["limit_val_batches", "limit_test_batches"], "monitor.samples"),
    **dict.fromkeys(["val_check_interval", "check_val_every_n_epoch"], "monitor.evaluations"),
    **dict.fromkeys(["callbacks", "plugins", "barebones"], "a Trainer of your own"),
    "accumulate_grad_batches": "batch_size",
    "enable_checkpointing": "checkpoint_every",
    "default_root_dir": "out",
    "logger": "logger",
}


@cache
def trainer_arguments() -> list[str]:
    """Empty if Lightning's source has moved. The Trainer then refuses an unknown key itself."""
    file = installed_file("pytorch_lightning", "trainer/trainer.py")
    return [
        argument.arg
        for found in (ast.parse(file.read_bytes()).body if file else [])
        if isinstance(found, ast.ClassDef) and found.name == "Trainer"
        for method in found.body
        if isinstance(method, ast.FunctionDef) and method.name == "__init__"
        for argument in method.args.kwonlyargs
    ]


def check_trainer(trainer: Config) -> None:
    for key in sorted(trainer.keys() - USUAL_KEYS):
        if key in OWNED_KEYS:
            raise InputError(f"trainer.{key} is set by the run. Use {OWNED_KEYS[key]} instead.")
        if (known := trainer_arguments()) and key not in known:
            raise InputError(
                f"unknown key 'trainer.{key}'. Did you mean 'trainer.{nearest(key, known)}'?"
            )
    if trainer.get("sync_batchnorm") and resolve_devices(trainer)[0] == "cpu":
        raise InputError("trainer.sync_batchnorm needs GPUs. Use trainer.sync_batchnorm=false.")
