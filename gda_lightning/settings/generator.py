"""The rules of the built-in generators' keys, and which sources fit which data."""

from pathlib import Path

from gda_lightning.errors import InputError
from gda_lightning.settings import Config
from gda_lightning.settings.values import (
    Rule,
    any_path,
    apply_rules,
    count,
    existing_path,
    list_of,
    number,
    one_of,
    optional,
    positive,
    share,
    switch,
    text,
)
from gda_lightning.system.hardware import check_batch_size

# Each applies wherever a generator's file has the key.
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
# The source that "auto" means on cifar10, and the data that each released source fits.
PAPER_SOURCES = {"edm": "released_pool", "stylegan2_ada": "released"}
RELEASED_FOR = {
    ("edm", "released"): ("cifar10", "files"),
    ("stylegan2_ada", "released"): ("cifar10", "files"),
    ("edm", "released_pool"): ("cifar10", "cifar100"),
    ("pool", "released"): ("cifar10", "cifar100"),
}


def _check_source(generator: Config, data: str) -> None:
    name, source = generator["name"], generator.get("source")
    if name == "pool" and source is None:
        raise InputError("generator=pool needs generator.source: an npz, a CSV or class folders.")
    source = text("generator.source", source)
    if source == "auto":
        source = PAPER_SOURCES.get(name, "train") if data == "cifar10" else "train"
    if name == "diffusers":
        if Path(source).expanduser().exists() or source.startswith(("/", ".", "~")):
            source = existing_path("generator.source", source)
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
        source = any_path("generator.source", source)
    generator["source"] = source


def check_generator(config: Config, world_size: int) -> None:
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
