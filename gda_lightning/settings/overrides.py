"""Hydra's `key=value` syntax, except that paths are taken as typed."""

import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from gda_lightning.errors import InputError

PATH_KEYS = ("out", "cache", "data.path", "generator.source", "run", "input")
SCOPED_SOURCE = re.compile(r"generator\.\w+\.source")  # One generator's, in a study.


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _values(argument: str) -> tuple[str, list[Any]]:
    """The key, and its one value or the several of a sweep."""
    written, equals, value = argument.partition("=")
    key = written.lstrip("+~")
    if written.startswith("~"):
        return key, [None]
    if not equals or not key:
        raise InputError(f"'{argument}' is not of the form key=value.")
    if key in PATH_KEYS or SCOPED_SOURCE.fullmatch(key):
        quoted = len(value) > 1 and value[0] == value[-1] in "'\""
        return key, [None if value == "null" else value[1:-1] if quoted else value]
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


def parse(arguments: Sequence[str], keywords: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Dotted keys and their values, from command-line strings and then Python keywords."""
    given = {}
    for argument in arguments:
        key, values = _values(argument)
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


def as_argument(key: str, value: Any) -> str:
    """The `key=value` that `parse` reads back as this value."""

    def written(item: Any) -> str:
        if isinstance(item, list | tuple):
            return f"[{','.join(map(written, item))}]"
        plain = isinstance(item, str) and re.fullmatch(r"(?!null|true|false)[A-Za-z][\w.-]*", item)
        return item if plain else json.dumps(item, ensure_ascii=False)

    as_typed = isinstance(value, str) and (key in PATH_KEYS or SCOPED_SOURCE.fullmatch(key))
    return f"{key}={value if as_typed else written(value)}"


def sweep(arguments: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Every combination of the listed values, each with a name made of those that vary."""
    choices = dict(map(_values, arguments))
    for values in itertools.product(*choices.values()):
        given = dict(zip(choices, values, strict=True))
        name = ",".join(f"{key}={given[key]}" for key in choices if len(choices[key]) > 1)
        yield name.replace(os.sep, "_"), dict(flatten(given))
