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

Chosen = Mapping[str, type["Settings"]]  # The class of each section that has a choice of them.
_warn_once = cache(logging.getLogger(__name__).warning)


class _Default(Enum):
    FROM_FILE = "the component's YAML file gives it"


FROM_FILE = _Default.FROM_FILE


@dataclass(frozen=True)
class Key:
    default: Any
    rule: Rule
    doc: str
    earlier: Any
    affects_results: bool = True
    verbatim: bool = False
    settable: bool = True
    annotation: Any = None


def key(default: Any, rule: Rule, doc: str, *, earlier: Any = MISSING, **options: bool) -> Any:
    """Declare a field of a `Settings` class.

    Args:
        earlier: The value that does what releases without this key did, if the default does not.
        affects_results: False if it changes only the speed, or where things are kept or shown.
        verbatim: Take the value as typed, commas and brackets too, as a path needs.
        settable: False for what follows from other keys.

    >>> from gda_lightning.components import Settings, key, rules
    >>> class Blur(Settings):
    ...     radius: float = key(1.0, rules.positive, "In pixels.")
    >>> Blur.from_values({"radius": 2}).radius
    2.0
    """
    declared = Key(default, rule, doc, default if earlier is MISSING else earlier, **options)
    return field(default_factory=lambda: default, metadata={"key": declared})


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _FrozenDataclass:
    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or " "  # Or dataclass would spend time on a signature for it.
        dataclass(cls, frozen=True, kw_only=True)


class Settings(_FrozenDataclass):
    """Each subclass is a frozen dataclass. A field without `key(...)` is checked by its type."""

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
        """Our own sections only warn, since users' files may keep values for ${...} in them."""
        for name in values.keys() - {"_target_"}:
            error = unknown_key(prefix + name, keys_of(cls, prefix=prefix))
            if not cls.__module__.startswith("gda_lightning."):
                raise error
            _warn_once(f"a config file has an {error}")

    def resolved(self) -> Self:
        """Check the keys against each other, and return a copy in which `auto` is decided."""
        return self

    def declared(self) -> dict[str, Key]:
        sections = {name: type(x) for name, x in vars(self).items() if isinstance(x, Settings)}
        return keys_of(type(self), sections)

    def as_plain(self) -> Any:
        """As YAML and JSON hold it."""
        own = {x.name: getattr(self, x.name) for x in fields(self)[1:]}
        return plain({x: y for x, y in own.items() if y is not FROM_FILE} | dict(self.undeclared))


def _parts(
    kind: type[Settings], chosen: Chosen | None
) -> Iterator[tuple[str, Key | type[Settings]]]:
    """Each field's key, or its class if it is a section."""
    for each in fields(kind)[1:]:
        annotation = (chosen or {}).get(each.name, each.type)
        if isinstance(annotation, str):
            annotation = get_type_hints(kind, include_extras=True)[each.name]
        if isinstance(annotation, type) and issubclass(annotation, Settings):
            yield each.name, annotation
            continue
        default = each.default if each.default_factory is MISSING else each.default_factory()
        found = each.metadata.get("key") or Key(default, rule_for(annotation), "", default)
        affects = found.affects_results and kind.affects_results
        yield each.name, replace(found, annotation=annotation, affects_results=affects)


def keys_of(kind: type[Settings], chosen: Chosen | None = None, prefix: str = "") -> dict[str, Key]:
    """By dotted name."""
    found: dict[str, Key] = {}
    for name, part in _parts(kind, chosen):
        path = prefix + name
        found |= {path: part} if isinstance(part, Key) else keys_of(part, prefix=f"{path}.")
    return found


def plain(value: Any) -> Any:
    if isinstance(value, Settings):
        return value.as_plain()
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
