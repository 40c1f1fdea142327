"""What every command's settings share: how they are read, and the folder that they name."""

import copy
import difflib
import re
from collections.abc import Mapping
from dataclasses import MISSING
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gda_lightning.config import Settings, key, rules
from gda_lightning.config.identity import identity
from gda_lightning.config.keys import Key, keys_of
from gda_lightning.errors import InputError, unknown_key
from gda_lightning.store.files import digest

Overrides = Mapping[str, Any]  # Dotted keys and their values, as the user gave them.


def resolve_interpolations(tree: dict[str, Any]) -> Any:
    if "${" not in (text := str(tree)) and "???" not in text:
        return copy.deepcopy(tree)
    try:
        return OmegaConf.to_container(OmegaConf.create(tree), resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"the settings cannot be composed: {error}") from None


def folder_name(*words: object) -> str:
    return re.sub(r"[^\w.-]", "_", "-".join(map(str, words)))


class CommandSettings(Settings):
    verb: ClassVar[str]
    widens_in_place: ClassVar[bool] = False
    out: Path | None = key(
        None,
        rules.optional(rules.folder),
        "The folder for the results. null names one under runs/.",
        affects_results=False,
        verbatim=True,
    )

    @classmethod
    def read(cls, given: Overrides, config_dir: Path | None = None) -> Self:
        for name in given.keys() - (known := keys_of(cls)):
            if not difflib.get_close_matches(name, known):
                raise InputError(
                    f"gda {cls.verb} has no key '{name}'. It takes {', '.join(known)}."
                )
            raise unknown_key(name, known)
        sections: dict[str, Any] = {}
        for name, value in given.items():
            section, _, last = name.rpartition(".")
            (sections.setdefault(section, {}) if section else sections)[last] = value
        if any("${" in str(x) for name, x in given.items() if not known[name].verbatim):
            defaults = {
                x: y.default for x, y in known.items() if y.default is not MISSING and "." not in x
            }
            sections = resolve_interpolations(defaults | sections)
        return cls.from_values(sections)

    @classmethod
    def all_keys(cls) -> dict[str, Key]:
        """With those of every built-in component."""
        return keys_of(cls)

    def suits_first_defaults(self) -> bool:
        """False if it uses a part that release 0.1 lacked, and that its defaults would spoil."""
        return True

    def opening_line(self, given: Overrides) -> str | None:
        return None

    def folder_words(self) -> list[str]:
        return [self.verb]

    @cached_property
    def folder(self) -> Path:
        name = folder_name(*self.folder_words(), digest(self.verb, identity(self))[:6])
        return self.out or Path("runs", name).absolute()
