"""Hydra's `key=value` syntax, except that paths and text are taken as typed."""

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
ONE_CHOICES_KEY = re.compile(
    r"^(generator|model|augment)\.\w+\."
)  # generator.pool.source, in a study
# A list's item or a whole value that Hydra would turn into a number or a truth value.
NOT_TEXT = re.compile(
    r"(?:^|(?<=[\[,]))\s*([+-]?[\d._][\d._eE+-]*|true|false|[+-]?inf|nan)\s*(?=[\],]|$)", re.I
)


def _declared(name: str, keys: Keys) -> Key | None:
    return keys.get(name) or keys.get(ONE_CHOICES_KEY.sub(r"\1.", name))


def _is_text(annotation: Any) -> bool:
    parts = set(get_args(annotation)) - {type(None), ...}
    return all(map(_is_text, parts)) if parts else annotation is str


def _values(argument: str, keys: Keys) -> tuple[str, list[Any]]:
    """The key, and its one value or the several of a sweep."""
    written, equals, value = argument.partition("=")
    key = written.lstrip("+~")
    if written.startswith("~"):
        return key, [None]
    if not equals or not key:
        raise InputError(f"'{argument}' is not of the form key=value.")
    if (declared := _declared(key, keys)) and declared.verbatim:
        quoted = len(value) > 1 and value[0] == value[-1] in "'\""
        return key, [None if value == "null" else value[1:-1] if quoted else value]
    if declared and _is_text(declared.annotation) and not set(value) & set("'\"("):
        value = NOT_TEXT.sub(r"'\1'", value)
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
    """Dotted keys and their values, from command-line strings and then Python keywords."""
    given = {}
    for argument in arguments:
        key, values = _values(argument, keys)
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
    """The `key=value` that `parse` reads back as this value."""

    def written(item: Any) -> str:
        if isinstance(item, list | tuple):
            return f"[{','.join(map(written, item))}]"
        if isinstance(item, Mapping):
            return "{" + ",".join(f"{name}:{written(x)}" for name, x in item.items()) + "}"
        plain = isinstance(item, str) and re.fullmatch(r"(?!null|true|false)[A-Za-z][\w.-]*", item)
        return item if plain else json.dumps(item, ensure_ascii=False)

    as_typed = isinstance(value, str) and (declared := _declared(key, keys)) and declared.verbatim
    return f"{key}={value if as_typed else written(value)}"


def sweep(arguments: Sequence[str], keys: Keys) -> Iterator[tuple[str, dict[str, Any]]]:
    """Every combination of the listed values, each with a name made of those that vary."""
    choices = dict(_values(argument, keys) for argument in arguments)
    for values in itertools.product(*choices.values()):
        given = dict(zip(choices, values, strict=True))
        name = ",".join(f"{key}={given[key]}" for key in choices if len(choices[key]) > 1)
        yield name.replace(os.sep, "_"), dict(flatten(given))
