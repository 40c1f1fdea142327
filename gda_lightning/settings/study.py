"""A study's settings: its own keys, and those that its cells share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from gda_lightning.errors import InputError, unknown_choice
from gda_lightning.settings import Config
from gda_lightning.settings.checks import check
from gda_lightning.settings.compose import (
    CONFIGS,
    check_known,
    choices,
    compose,
    own_keys,
    take_keys,
)
from gda_lightning.settings.overrides import flatten
from gda_lightning.settings.scaling import scaled_keys
from gda_lightning.settings.values import (
    Rule,
    apply_rules,
    count,
    list_of,
    number,
    one_of,
    optional,
    switch,
    text,
)

# Typed as for `gda train`, each of these means a list of one.
AXES = {"generator": "generators", "mG": "mG", "model": "models", "augment": "augments"}
FINISH_ON_REAL = 0.3
RULES: dict[str, Rule] = {
    "generators": list_of(text),
    "mG": optional(list_of(count())),
    "models": list_of(text),
    "augments": list_of(one_of("standard", "none")),
    **dict.fromkeys(["seeds", "screen_seeds", "confirm"], count(1)),
    **dict.fromkeys(["slurm.minutes", "slurm.cpus", "slurm.memory_gb"], count(1)),
    **dict.fromkeys(["slurm.partition", "slurm.account"], optional(text)),
    **dict.fromkeys(["vary_subset", "verdict", "dry_run"], switch),
    "slurm.gpus": count(),
    "budget": one_of("steps", "epochs"),
    "alpha": number(0, 0.5, strict=True),
    "published": optional(one_of("table2")),
    "search": one_of("full", "adaptive"),
    "screen_share": number(0, 1, strict=True),
    "workers": lambda key, value: value if value == "auto" else count(1)(key, value),
    "launcher": one_of("local", "slurm", "submitit_local"),
}


def _read(file: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(file.read_text(encoding="utf-8-sig"))
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise InputError(f"{file} cannot be read: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{file} must hold keys and values.")
    return content


def _experiment(name: Any, config_dir: Path | None) -> dict[str, Any]:
    if name is None:
        return {}
    for folder in filter(None, (config_dir, CONFIGS)):
        if (file := folder / "experiment" / f"{name}.yaml").is_file():
            return dict(flatten(_read(file)))
    raise unknown_choice("experiment", name, choices("experiment", config_dir))


def _with_axes(keys: Mapping[str, Any]) -> dict[str, Any]:
    for key, axis in AXES.items():
        if key in keys and f"study.{axis}" in keys:
            raise InputError(f"give either {key} or study.{axis}, and not both.")
    return {f"study.{AXES[key]}" if key in AXES else key: value for key, value in keys.items()}


def _route(
    group: str, names: list[str], given: Mapping[str, Any], cell: Config, config_dir: Path | None
) -> dict[str, dict[str, Any]]:
    """For each choice in the group, the given keys that are meant for it."""
    known = {
        name: [key for key, _ in flatten(compose("train", {**cell, group: name}, config_dir))]
        for name in names
    }
    routed: dict[str, dict[str, Any]] = {name: {} for name in names}
    for key in sorted((key for key in given if key.startswith(f"{group}.")), key=len):
        _, scope, *rest = key.split(".")
        if rest and scope in names:
            routed[scope][".".join([group, *rest])] = given[key]
            continue
        takers = [name for name in names if key in known[name]]
        if not takers:
            check_known(key, [option for options in known.values() for option in options])
        only = {"generator.source": "pool", "model.name": "timm"}.get(key)
        for name in [only] if only in takers else takers:
            routed[name][key] = given[key]
    return routed


def cell_keys(config: Config, generator: str, m_G: int, model: str, augment: str) -> dict[str, Any]:
    """What `gda train` is given for one arm, before its seed and budget."""
    keys = {**config["shared"], "model": model, **config["models"][model], "augment": augment}
    finish = keys.pop("finish_on_real")
    if finish == "auto":
        # Finishing on real images could hide that a pool's labels are wrong.
        finish = 0 if generator == "pool" else FINISH_ON_REAL
    if m_G:
        keys |= {"generator": generator, **config["generators"][generator]}
        keys["finish_on_real"] = finish
    return keys | {"mG": m_G}


def cell_config(config: Config, keys: Mapping[str, Any]) -> Config:
    config_dir = config["config_dir"] and Path(config["config_dir"])
    return check("train", compose("train", keys, config_dir, config["scaled"]))


def _check_cells(config: Config) -> None:
    for generator in config["study"]["generators"]:
        for model in config["study"]["models"]:
            cell_config(config, cell_keys(config, generator, 1, model, "none"))


def study_settings(given: Mapping[str, Any], config_dir: Path | None) -> Config:
    """A real-only run's config, with `study` and the keys for the cells added."""
    given, (own, defaults) = dict(given), own_keys("study", ("study",))
    keys = _with_axes(_experiment(given.pop("experiment", None), config_dir))
    if given.keys() & {"steps", "epochs"}:
        keys = {key: value for key, value in keys.items() if key not in ("steps", "epochs")}
    take_keys(own, keys := defaults | keys | _with_axes(given))
    apply_rules(RULES, study := own["study"], "study.")
    for axis in ("generators", "models", "augments"):
        study[axis] = list(dict.fromkeys(study[axis]))
    study["generators"] = [name for name in study["generators"] if name != "none"]
    if not study["generators"] or not any(study["mG"] or [1]):
        raise InputError("a study needs a generator, and a size above 0 in study.mG.")

    shared = {key: x for key, x in keys.items() if not key.startswith(("generator.", "model."))}
    real_only = {**shared, "generator": "none", "finish_on_real": 0}
    config = check("train", compose("train", real_only, config_dir))
    if config["trainer"]["num_nodes"] > 1:
        raise InputError("a study's cell runs on one node. Use trainer.num_nodes=1.")
    data = config["data"]["name"]
    shared = {"data": shared.get("data", data), **shared}
    shared.pop("out", None)
    # Naming every group lets the cells reuse what Hydra composes, which is the slow part.
    cell = {
        "data": shared["data"],
        "generator": study["generators"][0],
        "model": study["models"][0],
    }
    added = {
        "study": study,
        "shared": shared,
        "scaled": {},
        "generators": _route("generator", study["generators"], keys, cell, config_dir),
        "models": _route("model", study["models"], keys, cell, config_dir),
        "config_dir": config_dir and str(config_dir.absolute()),
    }
    _check_cells(added)  # Before scaling, which reads the images.
    if scaled := scaled_keys(config, real_only):
        config = check("train", compose("train", real_only, config_dir, scaled))
        _check_cells(added := added | {"scaled": scaled})
    return config | added
