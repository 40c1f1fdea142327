"""What the user typed for a command, and the settings that follow from it."""

import copy
import difflib
import re
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gda_lightning.config import Settings, key, rules
from gda_lightning.config.identity import Differences, differences, identity
from gda_lightning.config.keys import Key, keys_of
from gda_lightning.errors import InputError, unknown_key
from gda_lightning.store.files import digest

Overrides = Mapping[str, Any]  # Dotted keys and their values, as the user gave them.
S = TypeVar("S", bound="CommandSettings", covariant=True)


def resolve_interpolations(tree: dict[str, Any]) -> Any:
    """Return a copy of the nested values in which every ${...} is filled in."""
    if "${" not in (text := str(tree)) and "???" not in text:
        return copy.deepcopy(tree)
    try:
        return OmegaConf.to_container(OmegaConf.create(tree), resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"the settings cannot be composed: {error}") from None


def folder_name(*words: object) -> str:
    return re.sub(r"[^\w.-]", "_", "-".join(map(str, words)))


@dataclass(frozen=True)
class Config(Generic[S]):
    """What the user typed for one command. Working out its settings reads no images.

    Attributes:
        kind: The command's settings class.
        given: The keys that were typed. They win over everything else.
        config_dir: A folder of the user's own config files.
        defaults: Values that replace the fields' defaults, for a folder of an earlier release.
        sized: Values that were worked out from the images. They win over the config files.
    """

    kind: type[S]
    given: Overrides
    config_dir: Path | None = None
    defaults: Overrides = field(default_factory=dict)
    sized: Overrides = field(default_factory=dict)

    @cached_property
    def settings(self) -> S:
        """The checked and typed value of every key."""
        return self.kind.from_config(self)


class CommandSettings(Settings):
    """The keys of one command."""

    verb: ClassVar[str]

    out: Path | None = key(
        None,
        rules.optional(rules.folder),
        "The folder for the results. null names one under runs/.",
        affects_results=False,
        verbatim=True,
    )

    @classmethod
    def read(cls, given: Overrides, config_dir: Path | None = None) -> Self:
        """Return the settings for these keys."""
        return Config(cls, given, config_dir).settings

    @classmethod
    def from_config(cls, config: Config[Any]) -> Self:
        """Check the given keys. Commands that choose components compose config files instead."""
        given, known = config.given, keys_of(cls)
        for name in given.keys() - known:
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
        """Return every key that can be typed, including those of the built-in components."""
        return keys_of(cls)

    @property
    def is_sized_to_images(self) -> bool:
        """Whether some defaults follow from the images, which must then be read first."""
        return False

    def opening_line(self, given: Overrides) -> str | None:
        """Return what to tell the user before the work starts."""
        return None

    def differences_from(self, stored: Mapping[str, Any]) -> Differences:
        return differences(stored, self)

    def folder_words(self) -> list[str]:
        """Return the readable start of the default folder's name."""
        return [self.verb]

    @cached_property
    def folder(self) -> Path:
        """`out`, or a folder under runs/ that these settings name."""
        name = folder_name(*self.folder_words(), digest(self.verb, identity(self))[:6])
        return self.out or Path("runs", name).absolute()
