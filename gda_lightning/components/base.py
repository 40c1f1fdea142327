"""Finds the class that a component's YAML file stands for."""

import os
import pkgutil
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any, ClassVar, Self

from gda_lightning.errors import InputError
from gda_lightning.keys import FROM_FILE, Settings, key, rules


def import_target(target: str) -> Any:
    if os.getcwd() not in sys.path:  # `python train.py` finds modules here, so `gda` should too.
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(target)
    except Exception as error:  # The user's module may raise anything.
        raise InputError(f"_target_: {target} cannot be imported: {error!r}") from error


class Component(Settings):
    name: str = key(FROM_FILE, rules.text, "", settable=False)
    config_group: ClassVar[str]
    built_in_names: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def built_in(cls) -> dict[str, type[Self]]:
        """Every class in this group's package, by the names that it answers to."""
        package = import_module(f"{__package__}.{cls.config_group}")
        names = (x.name for x in pkgutil.iter_modules(package.__path__, f"{package.__name__}."))
        found = (x for name in names for x in vars(import_module(name)).values())
        kinds = (x for x in found if isinstance(x, type) and issubclass(x, cls))
        return {name: kind for kind in kinds for name in kind.built_in_names}

    @classmethod
    def chosen_by(cls, values: Mapping[str, Any]) -> type[Self]:
        """A file names a class by `_target_`, or a built-in one by `library` or `name`."""
        if target := values.get("_target_"):
            if isinstance(found := import_target(target), type) and issubclass(found, cls):
                return found
            return cls.adapter_for(found, target)
        if not (kind := cls.built_in().get(name := values.get("library", values["name"]))):
            raise InputError(
                f"the file of {cls.config_group}={name} needs a _target_ class, or one of these "
                f"names: {', '.join(cls.built_in())}."
            )
        return kind

    @classmethod
    def adapter_for(cls, found: Any, target: str) -> type[Any]:
        raise InputError(f"_target_: {target} must subclass {__package__}.{cls.__name__}.")
