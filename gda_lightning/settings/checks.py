"""Every key's rule, and the checks that span several keys."""

from typing import Any

from gda_lightning.errors import InputError
from gda_lightning.files.limits import LARGEST_SIDE
from gda_lightning.files.storage import default_cache
from gda_lightning.settings import Config
from gda_lightning.settings.generator import check_generator
from gda_lightning.settings.trainer import check_trainer
from gda_lightning.settings.values import (
    Rule,
    apply_rules,
    count,
    existing_path,
    folder,
    list_of,
    number,
    one_of,
    optional,
    positive,
    share,
    switch,
    text,
)
from gda_lightning.system.hardware import check_batch_size, resolve_devices


def _devices(key: str, value: Any) -> Any:
    if value in ("auto", -1):
        return value
    return list_of(count())(key, value) if isinstance(value, list) else count(1)(key, value)


def _compile(key: str, value: Any) -> Any:
    if value != "auto" and not isinstance(value, bool):
        raise InputError(f"{key}={value} must be auto, true or false.")
    return value


RUN_RULES: dict[str, Rule] = {
    "mS": optional(count(1)),
    "mG": count(),
    "steps": optional(count(1)),
    "epochs": optional(count(1)),
    "batch_size": count(2),
    "real_fraction": optional(share),
    "finish_on_real": share,
    "augment": one_of("standard", "none"),
    "seed": count(),
    "out": optional(folder),
    "cache": optional(folder),
    "checkpoint_every": optional(count(1)),
    "logger": one_of("csv", "wandb"),
    "compile": _compile,
    "data.path": optional(existing_path),
    "data.size": optional(count(4)),
    "data.validation": optional(count()),
    "data.flip": switch,
    "data.skip_unreadable": switch,
    "data.subset_seed": optional(count()),
    "model.name": text,
    "model.library": one_of("timm"),
    "model.pretrained": switch,
    "model.size": optional(count(8)),
    "model.lr_scale": positive,
    "model.width": count(1),
    "optim.lr": positive,
    "optim.momentum": number(0, 0.999),
    "optim.weight_decay": number(),
    "optim.warmup": share,
    "optim.cycles": count(1),
    "optim.per_epoch": switch,
    "monitor.evaluations": count(1),
    "monitor.samples": count(1),
    "monitor.delta": number(0, 1, strict=True),
    "stability.swaps": count(),
    "quality.features": text,
    "quality.samples": count(1),
    "labelling.steps": count(1),
    "labelling.confidence": share,
    "labelling.candidates": count(1),
    "trainer.accelerator": one_of("auto", "cpu", "gpu", "cuda"),
    "trainer.devices": _devices,
    "trainer.num_nodes": count(1),
    "trainer.sync_batchnorm": switch,
    "trainer.strategy": one_of("auto", "ddp"),
    "wandb.project": text,
    "wandb.entity": optional(text),
    "wandb.group": optional(text),
    "wandb.name": optional(text),
    "wandb.tags": list_of(text, may_be_empty=True),
}
SIMULATE_RULES: dict[str, Rule] = {
    "d": optional(list_of(count(1))),
    "mS": optional(list_of(count(4))),
    "gamma": optional(list_of(number(0, 10**12))),
    "trials": count(2),
    "sigma": positive,
    "labels": one_of("balanced", "uniform"),
    "loss": one_of("nll", "zero_one"),
    "method": one_of("auto", "exact", "brute_force"),
    "seed": count(),
    "out": optional(folder),
}


def _check_run(verb: str, config: Config) -> None:
    apply_rules(RUN_RULES, config)
    if "library" not in config["model"]:
        one_of("resnet18", "resnet34", "resnet50")("model.name", config["model"]["name"])
    if (config["steps"] is None) == (config["epochs"] is None):
        raise InputError("give the budget as either steps or epochs, and not both.")
    check_trainer(config["trainer"])
    data = config["data"]
    if data["name"] == "files" and data["path"] is None:
        raise InputError("data=files needs data.path: class folders, a CSV file or an npz file.")
    if (data["size"] or 0) > LARGEST_SIDE:
        raise InputError(f"data.size={data['size']} is past the limit. Use {LARGEST_SIDE} or less.")
    if data["name"] == "digits" and data["path"] is not None:
        raise InputError("data=digits is built in and takes no data.path. Use data=files.")
    world_size = resolve_devices(config["trainer"])[1] * config["trainer"]["num_nodes"]
    if verb == "train":
        check_batch_size(config["batch_size"], world_size)
    if config["generator"]["name"] == "none":
        config["mG"] = 0
    check_generator(config, world_size)
    if not config["mG"]:
        if verb == "sample":
            raise InputError("there is nothing to sample. Choose a generator, and mG=1 or more.")
        config |= {"generator": {"name": "none"}, "real_fraction": None, "finish_on_real": 0.0}
    config["cache"] = config["cache"] or str(default_cache())


def _check_simulate(config: Config) -> None:
    apply_rules(SIMULATE_RULES, config)
    if config["method"] == "auto":
        config["method"] = "exact" if config["loss"] == "nll" else "brute_force"
    if (config["loss"], config["method"]) == ("zero_one", "exact"):
        raise InputError("loss=zero_one needs the training points. Use method=brute_force.")


def check(verb: str, config: Config) -> Config:
    """Refuse a bad config, and otherwise give each value its final type, in place."""
    if verb == "simulate":
        _check_simulate(config)
    elif verb == "predict":
        apply_rules({"run": existing_path, "input": existing_path, "out": optional(folder)}, config)
    else:
        _check_run(verb, config)
    return config
