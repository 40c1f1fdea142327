"""The `trainer.*` keys, checked without the seconds that importing Lightning takes."""

from collections.abc import Mapping
from typing import Any, Self

from gda_lightning.errors import InputError, unknown_key
from gda_lightning.keys import Settings, key, rules
from gda_lightning.keys.fields import keys_of
from gda_lightning.system import hardware

# The Trainer's other arguments, which a test compares with the installed Lightning's.
PASSED_ON = (
    *("limit_predict_batches", "num_sanity_val_steps", "log_every_n_steps", "profiler"),
    *("enable_progress_bar", "enable_model_summary", "enable_autolog_hparams", "model_registry"),
    *("gradient_clip_val", "gradient_clip_algorithm", "deterministic", "benchmark"),
    *("inference_mode", "use_distributed_sampler", "detect_anomaly"),
    "reload_dataloaders_every_n_epochs",
)
# Those that would make a run's counts or files untrue, and what to use instead.
SET_BY_THE_RUN = {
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
FINDS_UNUSED = "ddp_find_unused_parameters_true"


def _devices(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return rules.list_of(rules.count())(name, value)
    return value if value == -1 else rules.count(1)(name, value)


class TrainerSettings(Settings):
    accelerator: str = key("auto", rules.one_of("auto", "cpu", "gpu", "cuda"), "auto, cpu or cuda.")
    devices: int | str | tuple[int, ...] = key(
        1, rules.or_auto(_devices), "Processes on each node, a list of GPUs, or auto for all GPUs."
    )
    num_nodes: int = key(1, rules.count(1), "Above 1, start the command with torchrun or srun.")
    precision: int | str = key(
        "auto", rules.anything, "auto is mixed on a GPU, and on a CPU that has bfloat16. Or 32."
    )
    sync_batchnorm: bool = key(False, rules.switch, "Normalise over all GPUs' shares of a batch.")
    strategy: str | None = key(
        None,
        rules.optional(rules.one_of("auto", "ddp", FINDS_UNUSED)),
        f"Several processes use ddp. A network with unused weights needs {FINDS_UNUSED}.",
    )

    @classmethod
    def check_undeclared(cls, values: Mapping[str, Any], prefix: str) -> None:
        for name in sorted(values.keys() - PASSED_ON):
            if instead := SET_BY_THE_RUN.get(name):
                raise InputError(f"{prefix}{name} is set by the run. Use {instead} instead.")
            raise unknown_key(prefix + name, [prefix + x for x in (*keys_of(cls), *PASSED_ON)])

    def resolved(self) -> Self:
        if self.sync_batchnorm and not self.on_gpu:
            raise InputError("trainer.sync_batchnorm needs GPUs. Use trainer.sync_batchnorm=false.")
        return self

    @property
    def on_gpu(self) -> bool:
        if self.accelerator == "cpu":
            return False
        if self.accelerator != "auto" and not hardware.cuda_device_count():
            raise InputError("no CUDA GPU was found. Use trainer.accelerator=cpu.")
        return bool(hardware.cuda_device_count())

    @property
    def processes_per_node(self) -> int:
        devices, present = self.devices, hardware.cuda_device_count() if self.on_gpu else 0
        if isinstance(devices, str) or devices == -1:
            return present or 1
        if isinstance(devices, tuple) and not present:
            raise InputError(f"a list names GPUs; on the CPU use trainer.devices={len(devices)}.")
        if present and (max(devices) + 1 if isinstance(devices, tuple) else devices) > present:
            raise InputError(
                f"trainer.devices={self.as_plain()['devices']} needs more than the {present} "
                f"GPU(s) here. Use trainer.devices={present}."
            )
        return len(devices) if isinstance(devices, tuple) else devices

    @property
    def world_size(self) -> int:
        return self.processes_per_node * self.num_nodes
