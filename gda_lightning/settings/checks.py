"""Every key's rule, and the checks that span several keys."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gda_lightning.errors import InputError
from gda_lightning.limits import LARGEST_SIDE
from gda_lightning.runtime.hardware import check_batch_size, resolve_devices
from gda_lightning.settings import Config
from gda_lightning.settings.trainer import check_trainer
from gda_lightning.settings.values import (
    Rule,
    count,
    list_of,
    number,
    one_of,
    optional,
    switch,
    text,
)
from gda_lightning.storage import default_cache

share, positive = number(0, 1), number(strict=True)


def _path(key: str, value: Any) -> str:
    return str(Path(text(key, value)).expanduser().absolute())


def _existing_path(key: str, value: Any) -> str:
    if not Path(path := _path(key, value)).exists():
        raise InputError(f"{key}={value} does not exist.")
    return path


def _folder(key: str, value: Any) -> str:
    path = Path(_path(key, value))
    if not (found := next(part for part in (path, *path.parents) if part.exists())).is_dir():
        raise InputError(f"{key}={value} must be a folder, but {found} is a file.")
    return str(path)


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
    "out": optional(_folder),
    "cache": optional(_folder),
    "checkpoint_every": optional(count(1)),
    "logger": one_of("csv", "wandb"),
    "compile": _compile,
    "data.path": optional(_existing_path),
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
# For the built-in generators, wherever their files have the key.
GENERATOR_RULES: dict[str, Rule] = {
    **dict.fromkeys(["steps", "latent", "style", "blocks", "rank", "mapping_layers"], count(1)),
    **dict.fromkeys(["channel_base", "channel_max", "ada_images", "sampling.steps"], count(1)),
    **dict.fromkeys(["dropout", "augment", "warmup", "ada_target", "ada_limit"], share),
    **dict.fromkeys(["noise", "r1", "sampling.truncation", "sampling.churn"], number()),
    **dict.fromkeys(["sampling.churn_min", "sampling.churn_noise"], number()),
    **dict.fromkeys(["clamp", "sampling.churn_max"], optional(positive)),
    "width": count(4, multiple=4),
    "batch_size": count(2),
    "lr": positive,
    "ema": switch,
    "spread_within_class": switch,
    "network": one_of("mlp", "unet"),
    "multipliers": list_of(count(1)),
    "attention": list_of(count(1), may_be_empty=True),
    "discriminator_mapping_layers": count(),
    "sampling.solver": one_of("auto", "heun", "multistep"),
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
    "out": optional(_folder),
}
# The source that "auto" means on cifar10, and the data that each released source fits.
PAPER_SOURCES = {"edm": "released_pool", "stylegan2_ada": "released"}
RELEASED_FOR = {
    ("edm", "released"): ("cifar10", "files"),
    ("stylegan2_ada", "released"): ("cifar10", "files"),
    ("edm", "released_pool"): ("cifar10", "cifar100"),
    ("pool", "released"): ("cifar10", "cifar100"),
}


def apply_rules(rules: Mapping[str, Rule], tree: Config, prefix: str = "") -> None:
    for key, rule in rules.items():
        section, _, name = key.rpartition(".")
        holder = tree.get(section, {}) if section else tree
        if name in holder:
            holder[name] = rule(prefix + key, holder[name])


def _check_source(generator: Config, data: str) -> None:
    name, source = generator["name"], generator.get("source")
    if name == "pool" and source is None:
        raise InputError("generator=pool needs generator.source: an npz, a CSV or class folders.")
    source = text("generator.source", source)
    if source == "auto":
        source = PAPER_SOURCES.get(name, "train") if data == "cifar10" else "train"
    if name == "diffusers":
        if Path(source).expanduser().exists() or source.startswith(("/", ".", "~")):
            source = _existing_path("generator.source", source)
    elif (name, source) in RELEASED_FOR:
        if data not in (fits := RELEASED_FOR[name, source]):
            raise InputError(
                f"generator.source={source} was made for data={fits[0]}, not data={data}. "
                + ("Give an npz file." if name == "pool" else "Use generator.source=train.")
            )
    elif source != "train" or name == "pool":
        if not Path(source).expanduser().exists():
            named = [] if name == "pool" else ["train"]
            named += [word for kind, word in RELEASED_FOR if kind == name]
            raise InputError(
                f"generator.source={source} does not exist. generator={name} takes a file's path, "
                f"or {' or '.join(named)}."
            )
        source = _path("generator.source", source)
    generator["source"] = source


def _check_generator(config: Config, world_size: int) -> None:
    generator = config["generator"]
    generator.pop("preset", None)
    if "_target_" in generator:
        return
    if generator["name"] not in ("none", "pool", "diffusers", "gaussian", "cdcgan", *PAPER_SOURCES):
        raise InputError(f"the file of generator={generator['name']} needs a _target_ class.")
    apply_rules(GENERATOR_RULES, generator, "generator.")
    if not config["mG"]:
        return
    _check_source(generator, config["data"]["name"])
    if generator["source"] == "train" and "batch_size" in generator:
        check_batch_size(generator["batch_size"], world_size, "generator.batch_size")
    sampling = generator.get("sampling", {})
    if sampling.get("solver") == "auto":
        sampling["solver"] = "heun" if sampling["churn"] else "multistep"
    if sampling.get("churn") and sampling["solver"] != "heun":
        raise InputError("generator.sampling.churn needs generator.sampling.solver=heun.")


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
    _check_generator(config, world_size)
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
        apply_rules(
            {"run": _existing_path, "input": _existing_path, "out": optional(_folder)}, config
        )
    else:
        _check_run(verb, config)
    return config
