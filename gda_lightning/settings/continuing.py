"""Lets a command that an earlier release began go on under the defaults that it began with."""

import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from gda_lightning.errors import InputError
from gda_lightning.settings.command import CommandSettings, Overrides

C = TypeVar("C", bound=CommandSettings)
log = logging.getLogger(__name__)
KEY, FIRST = "defaults_of", 1


def _has_first_defaults(file: Path, verb: str) -> bool:
    """By its lines, as parsing the YAML of every stored run would slow each command."""
    with suppress(OSError):
        lines = dict(re.findall(rb"^(\w+): (\w+)\r?$", file.read_bytes(), re.MULTILINE))
        return (lines.get(b"command"), lines.get(KEY.encode(), b"1")) == (verb.encode(), b"1")
    return False


def read_or_continue(kind: type[C], given: Overrides, config_dir: Path | None) -> C:
    if KEY in kind.all_keys() and KEY not in given:
        out = given.get("out")
        folders = [Path(str(out)).expanduser()] if out else Path("runs").glob("*")
        earlier = [
            x.absolute() for x in folders if _has_first_defaults(x / "config.yaml", kind.verb)
        ]
        with suppress(InputError):  # The current defaults may accept it, or name the mistake.
            if (
                earlier
                and (found := kind.read({**given, KEY: FIRST}, config_dir)).folder in earlier
            ):
                log.info(
                    "%s keeps the defaults of release 0.1. defaults_of=2 takes today's.",
                    found.folder.name,
                )
                return found
    return kind.read(given, config_dir)
