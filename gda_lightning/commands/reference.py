"""Each key's default and meaning, for `--help` and for the docs, from the fields themselves."""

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


class Section(NamedTuple):
    heading: str
    doc: str
    rows: list[tuple[str, str, str]]  # key, default, meaning


def _section(
    heading: str, kind: type[Settings], keys: dict[str, Key], file: Path | None = None
) -> Section:
    in_file, rows = dict(flatten(read_file(file))) if file else {}, []
    for name, key in keys.items():
        default = in_file.get(name.partition(".")[2]) if key.default is FROM_FILE else key.default
        if isinstance(default, str) and default.startswith("${by_preset:"):
            shown = f"by_preset({default.removeprefix('${by_preset:')[:-1]})"
        else:
            shown = "required" if default is MISSING else as_argument("", default, {})[1:]
        rows += [(name, shown, key.doc)] if key.doc else []
    return Section(heading, " ".join(inspect.cleandoc(kind.__doc__ or "").split()), rows)


def sections(kind: type[Settings], config_dir: Path | None = None) -> Iterator[Section]:
    """Yield the sections of a command's help. One that builds on `train` lists what it adds."""
    keys = keys_of(kind)
    if issubclass(kind, RunSettings) and kind is not RunSettings:
        added = keys.keys() - keys_of(RunSettings)
        yield _section("Keys", kind, {name: key for name, key in keys.items() if name in added})
        return
    yield _section("Keys", kind, keys)
    for group, base in GROUPS.items() if issubclass(kind, RunSettings) else ():
        files, kinds = choices(group, config_dir), base.built_in()
        for each in dict.fromkeys(kinds[name] for name in files if name in kinds):
            own_keys = {
                x: key for x, key in keys_of(each, prefix=f"{group}.").items() if keys.get(x) != key
            }
            heading = f"{group}={'|'.join(each.built_in_names)}"
            yield _section(heading, each, own_keys, files[each.built_in_names[0]])
        yield from (Section(f"{group}={x}", str(files[x]), []) for x in files if x not in kinds)
