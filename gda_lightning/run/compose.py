"""Composes a run's settings from its layers.

From the weakest to the strongest, they are the fields' defaults, the YAML files of the chosen
components, the values that were sized to the images, and the keys that the user typed.
"""

from dataclasses import MISSING
from functools import reduce
from typing import Any, TypeVar

import yaml
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gda_lightning.classifier.config import ModelSettings
from gda_lightning.config import FROM_FILE, rules
from gda_lightning.config.command import CommandSettings, Config, Overrides, resolve_interpolations
from gda_lightning.config.components import Component
from gda_lightning.config.files import Tree, compose_files, file_of
from gda_lightning.config.keys import flatten, keys_of, plain
from gda_lightning.data.config import DataSettings
from gda_lightning.datamodules.config import AugmentSettings
from gda_lightning.engine.hardware import Hardware, this_machine
from gda_lightning.errors import InputError, unknown_key
from gda_lightning.generators.config import PRESETS, GeneratorSettings

S = TypeVar("S", bound=CommandSettings)
GROUPS: dict[str, type[Component]] = {
    base.config_group: base
    for base in (DataSettings, GeneratorSettings, ModelSettings, AugmentSettings)
}


def _by_preset(*values: Any, _root_: DictConfig) -> Any:
    """Resolve ${by_preset:tiny,small,paper} in a generator's file."""
    return values[PRESETS.index(_root_.generator.preset)]


OmegaConf.register_new_resolver("by_preset", _by_preset, replace=True)


def data_choice(given: Overrides, hardware: Hardware) -> str:
    """Return the name of the data's config file, which has a default for each kind of machine."""
    if "data" in given:
        return given["data"]
    if given.get("data.path") or given.get("data.hub"):
        return "files"
    uses_gpu = hardware.gpus and given.get("trainer.accelerator") not in ("cpu", "mps")
    return "cifar10" if uses_gpu else "digits"


def _section(tree: Tree, name: str) -> tuple[Tree, str]:
    """Return the mapping that holds a dotted key, and the key's last part."""
    *path, last = name.split(".")
    holder = reduce(lambda inner, part: inner.setdefault(part, {}), path, tree)
    if not isinstance(holder, dict):
        raise InputError(f"'{'.'.join(path)}' is a section, and cannot be {holder!r}.")
    return holder, last


class Presets:
    """The YAML files of the components that a config chooses, over the fields' defaults.

    Attributes:
        tree: The nested values so far.
        chosen: The settings class of each group's choice.
        keys: The declared keys, with those of the chosen components.
        settable: The dotted names that a user may type.
    """

    def __init__(self, config: Config[Any], hardware: Hardware) -> None:
        if config.config_dir and not config.config_dir.is_dir():
            raise InputError(f"--config-dir {config.config_dir} is not a folder.")
        self.data_file = data_choice(config.given, hardware)
        try:
            self._read_files(config)
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise InputError(f"the settings cannot be composed: {error}") from None
        self.keys = keys_of(config.kind, self.chosen)
        for name, key in self.keys.items():
            if key.settable and key.default not in (FROM_FILE, MISSING):
                holder, last = _section(self.tree, name)
                holder.setdefault(last, plain(config.defaults.get(name, key.default)))
        fixed = {name for name, key in self.keys.items() if not key.settable}
        self.settable = (dict(flatten(self.tree)) | self.keys).keys() - fixed

    def _read_files(self, config: Config[Any]) -> None:
        given, config_dir = config.given, config.config_dir
        groups = {group: given[group] for group in ("generator", "model") if group in given}
        groups["data"] = self.data_file
        self.tree = tree = compose_files(groups, config_dir)
        # Hydra does not load this group, so that a data preset can say `augment: none`.
        groups["augment"] = given.get("augment", tree["augment"])
        augment = OmegaConf.load(file_of("augment", groups["augment"], config_dir))
        tree["augment"] = OmegaConf.to_container(augment)
        for group, choice in groups.items():
            tree.setdefault(group, {}).setdefault("name", choice)
        self.chosen: dict[str, Any] = {x: GROUPS[x].chosen_by(tree[x]) for x in GROUPS}
        # The `model.width` in a data preset is meant for our ResNets. Other models keep their own.
        if not self.chosen["model"].takes_the_presets_width:
            tree["model"].pop("width", None)
            if "width" in keys_of(self.chosen["model"]):
                tree["model"] |= compose_files({"model": groups["model"]}, config_dir)["model"]

    def set(self, name: str, value: Any) -> None:
        """Set one dotted key. Lightning's own arguments are checked later, by `TrainerSettings`."""
        if name not in self.settable and not name.startswith("trainer."):
            if (group := name.removesuffix(".name")) in GROUPS:
                raise InputError(f"{name} cannot be set. Use {group}={value}.")
            raise unknown_key(name, sorted([*self.settable, *GROUPS]))
        holder, last = _section(self.tree, name)
        holder[last] = value

    def set_sized(self, sized: Overrides) -> None:
        """Set the keys that were sized to the user's images, with the model's changes to them."""
        if "m_S" in sized:
            sized = {**sized, **self.chosen["model"].scaled_keys(sized["m_S"])}
        if "pool_size" in sized:
            sized = {**sized, "mG": self.chosen["model"].taken_from_pool(sized["pool_size"])}
        for name in sized.keys() & self.settable:
            if name != "model.width" or self.chosen["model"].takes_the_presets_width:
                self.set(name, sized[name])

    def resolve(self, verbatim: Overrides) -> Tree:
        """Fill in each ${...}, and then set the `verbatim` values, in which it is plain text."""
        rules.one_of(*PRESETS)("generator.preset", self.tree["generator"]["preset"])
        augment = self.tree["augment"]
        # In a config file, ${augment} stands for the choice's name and not for its section.
        self.tree = resolve_interpolations(
            self.tree | {"augment": augment["name"], "_augment": augment}
        )
        self.tree["augment"] = self.tree.pop("_augment")
        for name, value in verbatim.items():
            self.set(name, value)
        return self.tree


def compose(config: Config[S], hardware: Hardware | None = None) -> S:
    """Return the settings of a run on `hardware`, which is this machine by default."""
    hardware, given = hardware or this_machine(), config.given
    presets = Presets(config, hardware)
    presets.set_sized(config.sized)
    for budget, other in (("steps", "epochs"), ("epochs", "steps")):
        if given.get(budget) is not None:
            presets.set(other, None)
    verbatim = {}
    for name, value in given.items():
        if (name in presets.keys and presets.keys[name].verbatim) or name == "generator.source":
            verbatim[name], value = value, None
        if name not in GROUPS:
            presets.set(name, value)
    tree = presets.resolve(verbatim)
    generator, factor = tree["generator"], config.sized.get("generator_budget")
    scalable = presets.chosen["generator"].scales_its_steps and "generator.steps" not in given
    if factor and scalable and generator["preset"] == "small" and "steps" in generator:
        generator["steps"] = round(generator["steps"] * factor)
    tree["trainer"]["hardware"] = hardware
    tree["data_file"] = presets.data_file
    return config.kind.from_values(tree, chosen=presets.chosen)
