"""Lets a command that release 0.1 began go on under the defaults that it began with."""

import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from gda_lightning.config.command import CommandSettings, Overrides
from gda_lightning.errors import InputError

C = TypeVar("C", bound=CommandSettings)
log = logging.getLogger(__name__)


def _has_first_defaults(folder: Path, verb: str) -> bool:
    """By its config's lines, as parsing the YAML of every stored run would slow each command."""
    with suppress(OSError):
        lines = dict(re.findall(rb"^(\w+): (\w+)\r?$", (folder / "config.yaml").read_bytes(), re.M))
        return (lines.get(b"command"), lines.get(b"defaults_of", b"1")) == (verb.encode(), b"1")
    return False


def _continued(kind: type[C], given: Overrides, config_dir: Path | None) -> C | None:
    with suppress(InputError):  # Today's defaults may accept it, or else name the mistake.
        found = kind.read({**given, "defaults_of": 1}, config_dir)
        if _has_first_defaults(found.folder, kind.verb) and found.suits_first_defaults():
            message = "%s keeps the defaults of release 0.1. defaults_of=2 takes today's."
            log.info(message, found.folder.name)
            return found
    return None


def read_or_continue(kind: type[C], given: Overrides, config_dir: Path | None) -> C:
    if "defaults_of" in given or "defaults_of" not in kind.all_keys():
        return kind.read(given, config_dir)
    folders = [Path(str(out)).expanduser()] if (out := given.get("out")) else Path("runs").glob("*")
    if any(_has_first_defaults(folder, kind.verb) for folder in folders):
        return _continued(kind, given, config_dir) or kind.read(given, config_dir)
    found = kind.read(given, config_dir)
    if found.out and _has_first_defaults(found.out, kind.verb):  # A config file named it.
        return _continued(kind, given, config_dir) or found
    return found
