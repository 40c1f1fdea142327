"""Lists each key's default and meaning, for `--help` and the docs, from the settings' fields."""

import inspect
from collections.abc import Iterator
from dataclasses import MISSING
from pathlib import Path
from typing import NamedTuple

from gda_lightning.config.files import choices, read_file
from gda_lightning.config.keys import FROM_FILE, Key, Settings, flatten, keys_of
from gda_lightning.config.overrides import as_argument
from gda_lightning.run.compose import GROUPS
from gda_lightning.run.config import RunSettings

BY_PRESET = "${by_preset:"


class Section(NamedTuple):
    """A part of a command's help. Each row has a key, its default and its meaning."""

    heading: str
    doc: str
    rows: list[tuple[str, str, str]]


def _default_text(default: object) -> str:
    if default is MISSING:
        return "required"
    if isinstance(default, str) and default.startswith(BY_PRESET):
        return f"by_preset({default.removeprefix(BY_PRESET).removesuffix('}')})"
    return as_argument("", default, {}).removeprefix("=")


def _section(
    heading: str, kind: type[Settings], keys: dict[str, Key], file: Path | None = None
) -> Section:
    """Describe the documented `keys`. Some take their defaults from a component's `file`."""
    in_file = dict(flatten(read_file(file))) if file else {}
    rows = []
    for name, key in keys.items():
        default = in_file.get(name.partition(".")[2]) if key.default is FROM_FILE else key.default
        if key.doc:
            rows.append((name, _default_text(default), key.doc))
    return Section(heading, " ".join(inspect.cleandoc(kind.__doc__ or "").split()), rows)


def _choice_sections(
    group: str, shared_keys: dict[str, Key], config_dir: Path | None
) -> Iterator[Section]:
    """Yield a section for each choice in a group such as `generator`, with the keys it adds."""
    files = choices(group, config_dir)
    built_in = GROUPS[group].built_in()
    for kind in dict.fromkeys(built_in[name] for name in files if name in built_in):
        keys = keys_of(kind, prefix=f"{group}.")
        added = {name: key for name, key in keys.items() if shared_keys.get(name) != key}
        heading = f"{group}={'|'.join(kind.built_in_names)}"
        yield _section(heading, kind, added, files[kind.built_in_names[0]])
    for name, file in files.items():
        if name not in built_in:
            yield Section(f"{group}={name}", str(file), [])


def sections(kind: type[Settings], config_dir: Path | None = None) -> Iterator[Section]:
    """Yield the sections of a command's help. One that builds on `train` lists what it adds."""
    keys = keys_of(kind)
    if kind is RunSettings:
        yield _section("Keys", kind, keys)
        for group in GROUPS:
            yield from _choice_sections(group, keys, config_dir)
    else:
        inherited = keys_of(RunSettings) if issubclass(kind, RunSettings) else {}
        added = {name: key for name, key in keys.items() if name not in inherited}
        yield _section("Keys", kind, added)
