"""The `gda` command."""

import argparse
import io
import os
import signal
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from gda_lightning.commands.table import COMMANDS
from gda_lightning.engine import VERSION
from gda_lightning.engine.process import tune_own_process
from gda_lightning.errors import InputError, RunError, unknown_choice

OVERVIEW = "\n".join(
    [
        "usage: gda VERB [key=value ...]\n",
        *(f"  {verb:<10}{command.purpose}" for verb, command in COMMANDS.items()),
        "\nFor example: gda train generator=edm mG=1e6\nEach verb's keys: gda VERB --help",
    ]
)


def _parser(verb: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"gda {verb}", description=COMMANDS[verb].purpose, add_help=False
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("-h", "--help", action="store_true", help="show this text")
    parser.add_argument("-c", "--cfg", choices=["job"], help="print the settings, and run nothing")
    # Hydra's users type this with --cfg, which always resolves here.
    parser.add_argument("--resolve", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("-m", "--multirun", action="store_true", help="run each of seed=0,1,2")
    parser.add_argument("-cd", "--config-dir", metavar="DIR", help="a folder of your own configs")
    return parser


def _help(verb: str, config_dir: str | None) -> str:
    from gda_lightning.commands.reference import sections

    lines = [_parser(verb).format_help().rstrip()]
    for heading, doc, rows in sections(
        COMMANDS[verb].kind, Path(config_dir) if config_dir else None
    ):
        lines += ["", textwrap.fill(f"{heading}: {doc}".strip(), 120)]
        lines += [f"  {name + '=' + default:<36}  {meaning}" for name, default, meaning in rows]
    return "\n".join(lines)


def _run(verb: str, arguments: Sequence[str]) -> None:
    import yaml

    from gda_lightning.config.overrides import parse, sweep
    from gda_lightning.engine.console import show_messages

    command, options = COMMANDS[verb], _parser(verb).parse_intermixed_args(arguments)
    if options.help:
        print(_help(verb, options.config_dir))
        return
    show_messages()
    typed = options.overrides, command.kind.all_keys()
    jobs = list(sweep(*typed)) if options.multirun else [("", parse(*typed))]
    for name, given in jobs:
        if name and given.get("out"):
            given["out"] = os.path.join(given["out"], name)
    # All are checked first, so that a sweep does not fail at its last job.
    for _, given in jobs:
        command.check(given, options.config_dir)
    if options.cfg:
        shown = [command.read(given, options.config_dir).as_plain() for _, given in jobs]
        print(yaml.safe_dump_all(shown, sort_keys=False, allow_unicode=True), end="")
        return
    for _, given in jobs:
        command.run(given, options.config_dir)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status: 0 for finished work, 2 for wrong input."""
    if arguments is None:
        tune_own_process()
        if isinstance(sys.stdout, io.TextIOWrapper):  # A class's name may not fit its encoding.
            sys.stdout.reconfigure(errors="backslashreplace")
        arguments = sys.argv[1:]
    verb, *rest = arguments or [""]
    try:
        if verb in ("-h", "--help", "--version"):
            print(VERSION if verb == "--version" else OVERVIEW)
        elif not verb or "=" in verb:
            raise InputError(f"a verb must come first.\n{OVERVIEW}")
        elif verb not in COMMANDS:
            raise unknown_choice("verb", verb, COMMANDS)
        else:
            _run(verb, rest)
    except (InputError, RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("Interrupted. The same command continues the run.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0
