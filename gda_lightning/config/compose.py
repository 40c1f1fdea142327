"""Composes a run's settings: the fields' defaults, then the YAML files, then the user's keys."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import MISSING
from functools import cache, reduce
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gda_lightning.classifier.config import ModelSettings
from gda_lightning.config import FROM_FILE, Settings, rules
from gda_lightning.config.command import Overrides, resolve_interpolations
from gda_lightning.config.components import Component, import_target
from gda_lightning.config.keys import flatten, keys_of, plain
from gda_lightning.data.config import DataSettings
from gda_lightning.datamodules.config import AugmentSettings
from gda_lightning.engine.hardware import cuda_device_count
from gda_lightning.errors import InputError, unknown_choice, unknown_key
from gda_lightning.generators.config import PRESETS, GeneratorSettings

S = TypeVar("S", bound=Settings)
Tree = dict[str, Any]
CONFIGS = Path(str(files("gda_lightning.configs")))
GROUPS: dict[str, type[Component]] = {
    base.config_group: base
    for base in (DataSettings, GeneratorSettings, ModelSettings, AugmentSettings)
}
# Hydra's groups for its own logging and launching, which are unused and take a third of its time.
WITHOUT_HYDRAS_OWN = [
    f"~hydra/{x}"
    for x in (
        "help",
        "hydra_help",
        "job_logging",
        "hydra_logging",
        "launcher",
        "sweeper",
        "output",
        "env",
    )
]
DEFAULT_DATA_NOTES = {
    "digits": "Data: digits, as no CUDA GPU is in use. data=cifar10 runs the paper's recipe.",
    "cifar10": "Data: cifar10 with the paper's recipe, as it runs on a GPU. data=digits is quick.",
}


def _by_preset(*values: Any, _root_: DictConfig) -> Any:
    return values[PRESETS.index(_root_.generator.preset)]


OmegaConf.register_new_resolver("by_preset", _by_preset, replace=True)


def choices(group: str, config_dir: Path | None = None) -> dict[str, Path]:
    """Each choice's file. Ours come before the user's, as in Hydra's search path."""
    folders = filter(None, (config_dir, CONFIGS))
    return dict(sorted({x.stem: x for at in folders for x in (at / group).glob("*.yaml")}.items()))


def read_file(file: Path) -> Tree:
    try:
        content = yaml.safe_load(file.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{file} cannot be read: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{file} must hold keys and values.")
    return content


def import_own_models(config_dir: Path | None) -> None:
    """So that a stored classifier finds its class. Its weights file may not import it."""
    for file in choices("model", config_dir).values() if config_dir else ():
        if target := read_file(file).get("_target_"):
            import_target(target)


def data_note(name: str, given: Overrides) -> str:
    notes = {} if given.keys() & {"data", "experiment"} else DEFAULT_DATA_NOTES
    return notes.get(name, f"Data: {name}.")


def data_choice(given: Overrides) -> str:
    if given.get("data.path") or given.get("data.hub"):
        return given.get("data", "files")
    if "data" in given:
        return given["data"]
    # Release 0.1 went by the hardware alone.
    unwanted = given.get("trainer.accelerator") in ("cpu", "mps") and given.get("defaults_of") != 1
    return "digits" if unwanted or not cuda_device_count() else "cifar10"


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
def _composed(*overrides: str) -> Any:
    with _own_hydra():
        return OmegaConf.to_container(hydra.compose("train", [*overrides, *WITHOUT_HYDRAS_OWN]))


def _file_of(group: str, choice: Any, config_dir: Path | None) -> Path:
    if not (file := (known := choices(group, config_dir)).get(str(choice))):
        raise unknown_choice(group, choice, known)
    return file


def _from_hydra(groups: Overrides, config_dir: Path | None) -> Tree:
    overrides = [f"{x}={_file_of(x, groups[x], config_dir).stem}" for x in sorted(groups)]
    if not config_dir:
        return copy.deepcopy(_composed(*overrides))
    folder = str(config_dir.resolve()).replace("'", "\\'")
    # Not cached, as the user's files may change.
    return _composed.__wrapped__(*overrides, f"hydra.searchpath=['file://{folder}']")


def _section(tree: Tree, name: str) -> tuple[Tree, str]:
    """The mapping that holds a dotted key, and the key's last part."""
    *path, last = name.split(".")
    holder = reduce(lambda inner, part: inner.setdefault(part, {}), path, tree)
    if not isinstance(holder, dict):
        raise InputError(f"'{'.'.join(path)}' is a section, and cannot be {holder!r}.")
    return holder, last


class Presets:
    """The files of the components that `given` chooses, over the defaults of `kind`'s fields."""

    def __init__(self, kind: type[Settings], given: Overrides, config_dir: Path | None) -> None:
        if config_dir and not config_dir.is_dir():
            raise InputError(f"--config-dir {config_dir} is not a folder.")
        groups = {x: given[x] for x in ("generator", "model") if x in given}
        try:
            self.tree = tree = _from_hydra({**groups, "data": data_choice(given)}, config_dir)
            # Loaded here and not by Hydra, so that a data preset can say `augment: none`.
            augment = groups["augment"] = given.get("augment", tree["augment"])
            file = OmegaConf.load(_file_of("augment", augment, config_dir))
            tree["augment"] = OmegaConf.to_container(file)
            for group, choice in (groups | {"data": data_choice(given)}).items():
                tree.setdefault(group, {}).setdefault("name", choice)
            self.chosen: dict[str, Any] = {x: GROUPS[x].chosen_by(tree[x]) for x in GROUPS}
            if not self.chosen["model"].takes_the_presets_width:  # It is meant for our ResNets.
                tree["model"].pop("width", None)
                if "width" in keys_of(self.chosen["model"]):
                    tree["model"] |= _from_hydra({"model": groups["model"]}, config_dir)["model"]
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise InputError(f"the settings cannot be composed: {error}") from None
        self.keys = keys_of(kind, self.chosen)
        first = given.get("defaults_of", tree.get("defaults_of")) == 1
        for name, key in self.keys.items():
            if key.settable and key.default not in (FROM_FILE, MISSING):
                holder, last = _section(tree, name)
                holder.setdefault(last, plain(key.earlier if first else key.default))
        fixed = {name for name, key in self.keys.items() if not key.settable}
        self.settable = (dict(flatten(tree)) | self.keys).keys() - fixed

    def set(self, name: str, value: Any) -> None:
        if name not in self.settable and not name.startswith("trainer."):
            if (group := name.removesuffix(".name")) in GROUPS:
                raise InputError(f"{name} cannot be set. Use {group}={value}.")
            raise unknown_key(name, sorted([*self.settable, *GROUPS]))
        holder, last = _section(self.tree, name)
        holder[last] = value

    def scale(self, scaled: Overrides) -> None:
        """Set the keys that follow from a user's images, with the model's changes to them."""
        if "m_S" in scaled:
            scaled = {**scaled, **self.chosen["model"].scaled_keys(scaled["m_S"])}
        for name in scaled.keys() & self.settable:
            if name != "model.width" or self.chosen["model"].takes_the_presets_width:
                self.set(name, scaled[name])

    def resolve(self, verbatim: Overrides) -> Tree:
        """Fill in each ${...}, except in the `verbatim` values."""
        rules.one_of(*PRESETS)("generator.preset", self.tree["generator"]["preset"])
        section = self.tree["augment"]  # ${augment} is its name.
        self.tree = resolve_interpolations(
            self.tree | {"augment": section["name"], "_augment": section}
        )
        self.tree["augment"] = self.tree.pop("_augment")
        for name, value in verbatim.items():
            self.set(name, value)
        return self.tree


def compose(
    kind: type[S], given: Overrides, config_dir: Path | None = None, scaled: Overrides | None = None
) -> S:
    """The presets, then whichever `scaled` keys apply, then `given`."""
    presets, verbatim = Presets(kind, given, config_dir), {}
    presets.scale(scaled or {})
    for budget, other in (("steps", "epochs"), ("epochs", "steps")):
        if given.get(budget) is not None:
            presets.set(other, None)
    for name, value in given.items():
        if (name in presets.keys and presets.keys[name].verbatim) or name == "generator.source":
            verbatim[name], value = value, None
        if name not in GROUPS:
            presets.set(name, value)
    generator = (tree := presets.resolve(verbatim))["generator"]
    scalable = presets.chosen["generator"].scales_its_steps and "generator.steps" not in given
    if scaled and scalable and generator["preset"] == "small" and "steps" in generator:
        generator["steps"] = round(generator["steps"] * scaled["generator_budget"])
    return kind.from_values(tree, chosen=presets.chosen)
