"""The `trainer.*` keys, checked without the seconds that importing Lightning takes."""

import logging
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, Self

from gda_lightning.config import Settings, key, rules
from gda_lightning.config.keys import keys_of
from gda_lightning.engine import srun
from gda_lightning.engine.hardware import Hardware, this_machine
from gda_lightning.errors import InputError, counted, unknown_key

# The Trainer's other arguments, which are passed on. A test compares them with Lightning's own.
PASSED_ON = (
    "benchmark",
    "detect_anomaly",
    "deterministic",
    "enable_autolog_hparams",
    "enable_model_summary",
    "enable_progress_bar",
    "gradient_clip_algorithm",
    "gradient_clip_val",
    "inference_mode",
    "limit_predict_batches",
    "log_every_n_steps",
    "model_registry",
    "num_sanity_val_steps",
    "profiler",
    "reload_dataloaders_every_n_epochs",
    "use_distributed_sampler",
)
# These arguments would make a run's counts or files untrue. Each maps to what to use instead.
SET_BY_THE_RUN = {
    **dict.fromkeys(["max_epochs", "min_epochs"], "epochs"),
    **dict.fromkeys(["max_steps", "min_steps", "max_time", "fast_dev_run"], "steps"),
    **dict.fromkeys(["limit_train_batches", "overfit_batches"], "steps"),
    **dict.fromkeys(["limit_val_batches", "limit_test_batches"], "monitor.samples"),
    **dict.fromkeys(["val_check_interval", "check_val_every_n_epoch"], "monitor.evaluations"),
    **dict.fromkeys(["callbacks", "plugins", "barebones"], "a Trainer of your own"),
    "accumulate_grad_batches": "batch_size with trainer.micro_batch",
    "enable_checkpointing": "checkpoint_every",
    "default_root_dir": "out",
    "logger": "logger",
}
FINDS_UNUSED = "ddp_find_unused_parameters_true"
NOT_LIGHTNINGS = ("micro_batch", "generator_micro_batch", "sampling_batch")
_warn_once = cache(logging.getLogger(__name__).warning)


def _devices(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return rules.list_of(rules.count())(name, value)
    return value if value == -1 else rules.count(1)(name, value)


class TrainerSettings(Settings):
    """The devices and the precision that a run trains with."""

    accelerator: str = key(
        "auto",
        rules.one_of("auto", "cpu", "gpu", "cuda", "mps"),
        "auto, cpu, cuda, or mps for Apple's GPU, which auto never takes.",
    )
    devices: int | str | tuple[int, ...] = key(
        1, rules.or_auto(_devices), "Processes on each node, a list of GPUs, or auto for all GPUs."
    )
    num_nodes: int = key(1, rules.count(1), "Above 1, start the command with torchrun or srun.")
    precision: int | str = key(
        "auto", rules.anything, "auto is mixed on a GPU, and on a CPU that has bfloat16. Or 32."
    )
    sync_batchnorm: bool = key(False, rules.switch, "Compute BatchNorm statistics over all GPUs.")
    strategy: str | None = key(
        None,
        rules.optional(rules.one_of("auto", "ddp", FINDS_UNUSED)),
        f"Several processes use ddp. A network with unused weights needs {FINDS_UNUSED}.",
    )
    micro_batch: int | None = key(
        None,
        rules.optional(rules.count(2)),
        "Split each device's batch into parts of this size, and accumulate their gradients.",
    )
    generator_micro_batch: int | None = key(
        None,
        rules.optional(rules.count(2)),
        "The same for a generator's fit.",
        affects_results=False,  # A cached fit is reused however its batches were split.
    )
    sampling_batch: int | None = key(
        None,
        rules.optional(rules.count(1)),
        "Images that a device samples at once. null suits the network and the images.",
        affects_results=False,
    )
    hardware: Hardware = key(
        None, rules.anything, "", settable=False, stored=False, affects_results=False
    )

    @classmethod
    def check_undeclared(cls, values: Mapping[str, Any], prefix: str) -> None:
        for name in sorted(values.keys() - PASSED_ON):
            if instead := SET_BY_THE_RUN.get(name):
                raise InputError(f"{prefix}{name} is set by the run. Use {instead} instead.")
            raise unknown_key(prefix + name, [prefix + x for x in (*keys_of(cls), *PASSED_ON)])

    def resolved(self) -> Self:
        if self.hardware is None:
            return replace(self, hardware=this_machine()).resolved()
        if self.sync_batchnorm and not self.on_gpu:
            raise InputError("trainer.sync_batchnorm needs GPUs. Use trainer.sync_batchnorm=false.")
        if self.sync_batchnorm and self.micro_batch:
            raise InputError(
                "trainer.sync_batchnorm normalises whole batches, and trainer.micro_batch splits "
                "them. Leave out one of the two."
            )
        if self.accelerator == "mps" and sys.platform != "darwin":
            raise InputError("trainer.accelerator=mps needs a Mac. Use trainer.accelerator=auto.")
        if self.accelerator == "mps" and self.world_size > 1:
            raise InputError("a Mac has one GPU. Use trainer.devices=1 and trainer.num_nodes=1.")
        if self.accelerator == "auto" and not self.on_gpu and (why := self.hardware.gpu_problem):
            _warn_once(f"this runs on the CPU, because {why}")
        return self

    @property
    def on_gpu(self) -> bool:
        """Whether the run uses CUDA GPUs. Apple's GPU gets the same presets as a CPU."""
        if self.accelerator in ("cpu", "mps"):
            return False
        if self.accelerator != "auto" and not self.hardware.gpus:
            if why := self.hardware.gpu_problem:
                raise InputError(f"{why} Or use trainer.accelerator=cpu.")
            raise InputError("no CUDA GPU was found. Use trainer.accelerator=cpu.")
        return bool(self.hardware.gpus)

    @property
    def device_type(self) -> str:
        return "cuda" if self.on_gpu else "mps" if self.accelerator == "mps" else "cpu"

    @property
    def processes_per_node(self) -> int:
        devices, present = self.devices, self.hardware.gpus if self.on_gpu else 0
        if isinstance(devices, str) or devices == -1:
            return present or 1
        if isinstance(devices, tuple) and not present:
            raise InputError(f"a list names GPUs; on the CPU use trainer.devices={len(devices)}.")
        if present and (max(devices) + 1 if isinstance(devices, tuple) else devices) > present:
            advice = f"Use trainer.devices={present}."
            if srun.step():  # As with --gpus-per-task, which hides the other tasks' GPUs.
                advice = "Each task must see all of its node's: ask SLURM with --gpus-per-node."
            if self.hardware.gpu_problem:
                advice += f" {self.hardware.gpu_problem}"
            raise InputError(
                f"trainer.devices={self.as_plain()['devices']} needs more than the "
                f"{counted(present, 'GPU')} here. {advice}"
            )
        return len(devices) if isinstance(devices, tuple) else devices

    @property
    def world_size(self) -> int:
        return self.processes_per_node * self.num_nodes
