"""Composes a command's config with Hydra, and applies the user's keys to it."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, reduce
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from gda_lightning.errors import InputError, nearest, unknown_choice
from gda_lightning.settings import Config
from gda_lightning.settings.overrides import PATH_KEYS, flatten
from gda_lightning.settings.values import one_of
from gda_lightning.system.hardware import cuda_device_count

CONFIGS = Path(str(files("gda_lightning.configs")))
GROUPS = ("data", "generator", "model")
PRESETS = ("tiny", "small", "paper")


def _by_preset(*values: Any, _root_: DictConfig) -> Any:
    return values[PRESETS.index(_root_.generator.preset)]


OmegaConf.register_new_resolver("by_preset", _by_preset, replace=True)


def config_name(verb: str) -> str:
    return "train" if verb == "sample" else verb


def choices(group: str, config_dir: Path | None = None) -> list[str]:
    folders = [CONFIGS, config_dir] if config_dir else [CONFIGS]
    return sorted({file.stem for folder in folders for file in (folder / group).glob("*.yaml")})


def default_data() -> str:
    return "cifar10" if cuda_device_count() else "digits"


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Hydra is a singleton, and the caller may be a Hydra application too."""
    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = theirs


@cache
def _composed(name: str, *overrides: str) -> DictConfig:
    with _own_hydra():
        return hydra.compose(name, list(overrides))


def _presets(verb: str, groups: Mapping[str, Any], config_dir: Path | None) -> DictConfig:
    if config_dir and not config_dir.is_dir():
        raise InputError(f"--config-dir {config_dir} is not a folder.")
    for group, choice in groups.items():
        if choice not in (known := choices(group, config_dir)):
            raise unknown_choice(group, choice, known)
    overrides = [f"{group}={choice}" for group, choice in groups.items()]
    if config_dir:
        folder = str(config_dir.resolve()).replace("'", "\\'")
        overrides.append(f"hydra.searchpath=['file://{folder}']")
        return _composed.__wrapped__(config_name(verb), *overrides)  # Those files may change.
    return copy.deepcopy(_composed(config_name(verb), *overrides))


def check_known(key: str, known: list[str]) -> None:
    if key in known or key.startswith("trainer."):
        return
    if inside := [name for name in known if name.startswith(f"{key}.")]:
        raise InputError(f"'{key}' is a section. Set its keys, such as {inside[0]}.")
    same_ending = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
    same_section = [name for name in known if name.startswith(key.partition(".")[0] + ".")]
    candidates = same_section or same_ending or [*known, *GROUPS]
    raise InputError(f"unknown key '{key}'. Did you mean '{nearest(key, candidates)}'?")


def own_keys(verb: str, names: tuple[str, ...]) -> tuple[Config, dict[str, Any]]:
    """From a verb's file: the sections of these names, and its defaults for train's keys."""
    content = yaml.safe_load((CONFIGS / f"{verb}.yaml").read_text(encoding="utf-8"))
    return {name: content.pop(name) for name in names}, dict(flatten(content))


def take_keys(own: Config, keys: dict[str, Any]) -> None:
    """Move the keys that belong to these sections into them."""
    known = [name for name, _ in flatten(own)]
    for key in [key for key in keys if key.partition(".")[0] in own]:
        check_known(key, known)
        *path, name = key.split(".")
        reduce(dict.__getitem__, path, own)[name] = keys.pop(key)


def compose(
    verb: str,
    given: Mapping[str, Any],
    config_dir: Path | None = None,
    scaled: Mapping[str, Any] | None = None,
) -> Config:
    """The presets, then whichever `scaled` keys apply, then `given`. It is not yet checked."""
    given, groups = dict(given), {}
    if config_name(verb) == "train":
        groups = {group: given.pop(group) for group in GROUPS if group in given}
        if "data" not in groups:
            groups["data"] = "files" if given.get("data.path") else default_data()
        for group in GROUPS:
            if (name := f"{group}.name") in given and groups.get(group) != "timm":
                raise InputError(f"{name} cannot be set. Use {group}={given[name]}.")
        for budget, other in (("steps", "epochs"), ("epochs", "steps")):
            if given.get(budget) is not None:
                given.setdefault(other, None)
        one_of(*PRESETS)("generator.preset", given.get("generator.preset", PRESETS[0]))
    try:
        tree = _presets(verb, groups, config_dir)
        if "library" in tree.get("model", {}):  # A data preset's width is for our ResNets.
            with open_dict(tree):
                tree.model.pop("width", None)
        known = [key for key, _ in flatten(cast(Config, OmegaConf.to_container(tree)))]
        given = {key: value for key, value in (scaled or {}).items() if key in known} | given
        for key, value in given.items():
            check_known(key, known)
            OmegaConf.update(tree, key, None if key in PATH_KEYS else value, force_add=True)
        config = cast(Config, OmegaConf.to_container(tree, resolve=True, throw_on_missing=True))
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise InputError(f"the settings cannot be composed: {error}") from None
    for key in given.keys() & PATH_KEYS:
        section, _, name = key.rpartition(".")
        (config[section] if section else config)[name] = given[key]
    if scaled and "generator.steps" in known and "generator.steps" not in given:
        generator = config["generator"]
        if "_target_" not in generator and generator["preset"] == "small":
            generator["steps"] = round(generator["steps"] * scaled["generator_budget"])
    if "generator" in groups:
        config["generator"].setdefault("name", groups["generator"])
    return config
