"""Reads and writes Hydra's `key=value` syntax, but takes paths and text as they were typed."""

import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from gda_lightning.config.keys import Key, flatten
from gda_lightning.errors import InputError

Keys = Mapping[str, Key]
# A study can set a key for one choice alone, as in generator.pool.source.
CHOICE_PREFIX = re.compile(r"^(generator|model|augment)\.\w+\.")
# This matches a value or a list's item that Hydra would turn into a number or a boolean.
NUMBER_OR_BOOLEAN = re.compile(
    r"(?:^|(?<=[\[,]))\s*([+-]?[\d._][\d._eE+-]*|true|false|[+-]?inf|nan)\s*(?=[\],]|$)", re.I
)


def _declared(name: str, keys: Keys) -> Key | None:
    return keys.get(name) or keys.get(CHOICE_PREFIX.sub(r"\1.", name))


def _is_text(annotation: Any) -> bool:
    parts = set(get_args(annotation)) - {type(None), ...}
    return all(map(_is_text, parts)) if parts else annotation is str


def _unquoted(value: str) -> str:
    is_quoted = len(value) > 1 and value[0] in "'\"" and value[0] == value[-1]
    return value[1:-1] if is_quoted else value


def _parse_argument(argument: str, keys: Keys) -> tuple[str, list[Any]]:
    """Return an argument's key and its values, of which only a sweep has more than one."""
    written, equals, value = argument.partition("=")
    key = written.lstrip("+~")
    if written.startswith("~"):
        return key, [None]
    if not equals or not key:
        raise InputError(f"'{argument}' is not of the form key=value.")
    declared = _declared(key, keys)
    if declared and declared.verbatim:
        return key, [None if value == "null" else _unquoted(value)]
    if declared and _is_text(declared.annotation) and not set(value) & set("'\"("):
        value = NUMBER_OR_BOOLEAN.sub(r"'\1'", value)
    parser = OverridesParser.create()
    try:
        parsed = parser.parse_overrides([f"key={value}"])[0]
        if not parsed.is_sweep_override():
            return key, [parsed.value()]
        choices = [f"key={choice}" for choice in parsed.sweep_string_iterator()]
        return key, [choice.value() for choice in parser.parse_overrides(choices)]
    except HydraException as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"'{argument}' cannot be read: {reason}. Quote it: {key}=\"'...'\""
        ) from None


def parse(
    arguments: Sequence[str], keys: Keys, keywords: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return dotted keys and their values. Python `keywords` win over command-line `arguments`."""
    given = {}
    for argument in arguments:
        key, values = _parse_argument(argument, keys)
        if len(values) != 1:
            raise InputError(
                f"{argument} lists {len(values)} values. Add -m to run each of them, or write "
                "one: a count without commas, a list in [brackets]."
            )
        given[key] = values[0]
    for key, value in flatten(keywords or {}):
        value = value.tolist() if hasattr(value, "tolist") else value
        given[key] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return dict(flatten(given))


def as_argument(key: str, value: Any, keys: Keys) -> str:
    """Return the `key=value` that `parse` reads back as this value."""

    def written(item: Any) -> str:
        if isinstance(item, list | tuple):
            return f"[{','.join(map(written, item))}]"
        if isinstance(item, Mapping):
            return "{" + ",".join(f"{name}:{written(x)}" for name, x in item.items()) + "}"
        plain = isinstance(item, str) and re.fullmatch(r"(?!null|true|false)[A-Za-z][\w.-]*", item)
        return item if plain else json.dumps(item, ensure_ascii=False)

    declared = _declared(key, keys)
    as_typed = isinstance(value, str) and declared and declared.verbatim
    return f"{key}={value if as_typed else written(value)}"


def sweep(arguments: Sequence[str], keys: Keys) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield every combination of the listed values, with a name made of those that vary."""
    choices = dict(_parse_argument(argument, keys) for argument in arguments)
    for values in itertools.product(*choices.values()):
        given = dict(zip(choices, values, strict=True))
        name = ",".join(f"{key}={given[key]}" for key in choices if len(choices[key]) > 1)
        yield name.replace(os.sep, "_"), dict(flatten(given))
