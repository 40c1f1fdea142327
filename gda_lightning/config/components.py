"""Finds the class that a component's YAML file stands for."""

import os
import pkgutil
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Self

from gda_lightning.config import FROM_FILE, Settings, key, rules
from gda_lightning.errors import InputError


def import_target(target: str) -> Any:
    """Import the object that a config file names under `_target_`."""
    if os.getcwd() not in sys.path:  # `python train.py` finds modules here, so `gda` should too.
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(target)
    except Exception as error:  # The user's module may raise anything.
        raise InputError(f"_target_: {target} cannot be imported: {error!r}") from error


class Component(Settings):
    """The settings of one choice of `generator=`, `model=`, `augment=` or `data=`."""

    name: str = key(FROM_FILE, rules.text, "", settable=False)
    config_group: ClassVar[str]
    built_in_names: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def built_in(cls) -> dict[str, type[Self]]:
        """Find the subclasses in the `config.py` of this class's package and of its subfolders."""
        package = import_module(sys.modules[cls.__module__].__package__ or "")
        files = Path(package.__path__[0]).glob("*/config.py")
        modules = ["config", *sorted(f"{file.parent.name}.config" for file in files)]
        return {
            name: kind
            for module in modules
            for kind in vars(import_module(f"{package.__name__}.{module}")).values()
            if isinstance(kind, type) and issubclass(kind, cls)
            for name in kind.built_in_names
        }

    @classmethod
    def chosen_by(cls, values: Mapping[str, Any]) -> type[Self]:
        """Return the class that a file names by `_target_`, or else by `library` or `name`."""
        if target := values.get("_target_"):
            found = import_target(target)
            if isinstance(found, type) and issubclass(found, cls):
                return found
            return cls.adapter_for(found, target)
        name = values.get("library", values["name"])
        kind = cls.built_in().get(name)
        if not kind:
            raise InputError(
                f"the file of {cls.config_group}={name} needs a _target_ class, or one of these "
                f"names: {', '.join(cls.built_in())}."
            )
        return kind

    @classmethod
    def adapter_for(cls, found: Any, target: str) -> type[Any]:
        """Return the settings class for a `_target_` that is not one itself, or refuse it."""
        raise InputError(
            f"_target_: {target} must subclass gda_lightning.components.{cls.__name__}."
        )
