"""Settings are frozen dataclasses, whose fields carry their default, rule and meaning."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self, dataclass_transform, get_type_hints

from gda_lightning.config.rules import Rule, rule_for
from gda_lightning.errors import InputError, unknown_key

# The class that was chosen for each section that has a choice, such as `generator`.
Chosen = Mapping[str, type["Settings"]]
_warn_once = cache(logging.getLogger(__name__).warning)


class _Default(Enum):
    FROM_FILE = "the component's YAML file gives it"


FROM_FILE = _Default.FROM_FILE


@dataclass(frozen=True)
class Key:
    """The declaration of one key. `key` explains the fields."""

    default: Any
    rule: Rule
    doc: str
    affects_results: bool = True
    verbatim: bool = False
    settable: bool = True
    stored: bool = True
    annotation: Any = None


def key(default: Any, rule: Rule, doc: str, **options: bool) -> Any:
    """Declare a field of a `Settings` class.

    Args:
        default: The value when neither a config file nor the user gives one.
        rule: A function from `rules`, which checks a value and converts it.
        doc: What `--help` says about the key.
        affects_results: False if it changes only the speed, or where things are kept or shown.
        verbatim: Take the value as typed, commas and brackets too, as a path needs.
        settable: False for a value that follows from other keys.
        stored: False to leave it out of config.yaml.

    >>> from gda_lightning.components import Settings, key, rules
    >>> class Blur(Settings):
    ...     radius: float = key(1.0, rules.positive, "In pixels.")
    >>> Blur.from_values({"radius": 2}).radius
    2.0
    """
    declared = Key(default, rule, doc, **options)
    return field(default_factory=lambda: default, metadata={"key": declared})


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _FrozenDataclass:
    """Makes every subclass a frozen dataclass, so that none needs the decorator."""

    def __init_subclass__(cls) -> None:
        # Without a docstring, `dataclass` would build one from the signature, which is slow.
        cls.__doc__ = cls.__doc__ or " "
        dataclass(cls, frozen=True, kw_only=True)


class Settings(_FrozenDataclass):
    """A section of keys, as a frozen dataclass.

    Declare each field with `key(...)`. A field without it is checked by its type.
    """

    undeclared: Mapping[str, Any] = field(default_factory=dict, repr=False)
    affects_results: ClassVar[bool] = True

    @classmethod
    def from_values(
        cls, values: Mapping[str, Any], prefix: str = "", chosen: Chosen | None = None
    ) -> Self:
        """Check nested values, and give each its type. `prefix` is this section's, for messages."""
        left, arguments = dict(values), dict[str, Any]()
        for name, part in _parts(cls, chosen):
            if not isinstance(part, Key):
                arguments[name] = part.from_values(left.pop(name, None) or {}, f"{prefix}{name}.")
            elif name in left:
                arguments[name] = part.rule(prefix + name, left.pop(name))
            elif part.default is MISSING:
                raise InputError(f"{prefix}{name} needs a value.")
        cls.check_undeclared(left, prefix)
        return cls(**arguments, undeclared=left).resolved()

    @classmethod
    def check_undeclared(cls, values: Mapping[str, Any], prefix: str) -> None:
        """Refuse the values that match no field.

        The built-in sections only warn, because a config file may keep values for ${...} in them.
        """
        for name in values.keys() - {"_target_"}:
            error = unknown_key(prefix + name, keys_of(cls, prefix=prefix))
            if not cls.__module__.startswith("gda_lightning."):
                raise error
            _warn_once(f"a config file has an {error}")

    def resolved(self) -> Self:
        """Check the keys against each other, and return a copy in which `auto` is decided."""
        return self

    def declared(self) -> dict[str, Key]:
        """Return the declaration of every key, by its dotted name."""
        sections = {name: type(x) for name, x in vars(self).items() if isinstance(x, Settings)}
        return keys_of(type(self), sections)

    def as_plain(self) -> Any:
        """Return the values as nested dicts and lists, for YAML and JSON."""
        values = {
            each.name: getattr(self, each.name)
            for each in fields(self)[1:]
            if "key" not in each.metadata or each.metadata["key"].stored
        }
        given = {name: value for name, value in values.items() if value is not FROM_FILE}
        return plain(given | dict(self.undeclared))


def _parts(
    kind: type[Settings], chosen: Chosen | None
) -> Iterator[tuple[str, Key | type[Settings]]]:
    """Yield each field's name with its key, or with its class if the field is a section."""
    for each in fields(kind)[1:]:
        annotation = (chosen or {}).get(each.name, each.type)
        if isinstance(annotation, str):
            annotation = get_type_hints(kind, include_extras=True)[each.name]
        if isinstance(annotation, type) and issubclass(annotation, Settings):
            yield each.name, annotation
            continue
        default = each.default if each.default_factory is MISSING else each.default_factory()
        found = each.metadata.get("key") or Key(default, rule_for(annotation), "")
        affects = found.affects_results and kind.affects_results
        yield each.name, replace(found, annotation=annotation, affects_results=affects)


def keys_of(kind: type[Settings], chosen: Chosen | None = None, prefix: str = "") -> dict[str, Key]:
    """Return the keys of `kind` and of all its sections, by dotted name."""
    found: dict[str, Key] = {}
    for name, part in _parts(kind, chosen):
        path = prefix + name
        found |= {path: part} if isinstance(part, Key) else keys_of(part, prefix=f"{path}.")
    return found


def plain(value: Any) -> Any:
    """Convert a value to the types that YAML and JSON hold."""
    if isinstance(value, Settings):
        return value.as_plain()
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the values of nested mappings with their dotted names."""
    for name, value in tree.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
