"""The `gda` command."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from gda_lightning import __version__, api
from gda_lightning.errors import InputError, RunError, unknown_choice
from gda_lightning.system.tuning import tune_own_process

VERBS = {
    "train": "fit or fetch a generator, sample mG images, and train a classifier on both",
    "sample": "write mG labelled images to out/samples.npz, with pictures and quality figures",
    "study": "compare generators and sizes with real-only training, and recommend one",
    "certify": "give a PAC-Bayes guarantee on a randomised classifier's error",
    "predict": "label images with a finished run's classifier, into out/predictions.csv",
    "simulate": "run the binary Gaussian mixture study, by default the paper's Figure 1",
}
OVERVIEW = "\n".join(
    [
        "usage: gda VERB [key=value ...]\n",
        *(f"  {verb:<10}{purpose}" for verb, purpose in VERBS.items()),
        "\nFor example: gda train generator=edm mG=1e6\nEach verb's keys: gda VERB --help",
    ]
)


def _parser(verb: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"gda {verb}", description=VERBS[verb], add_help=False)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("-h", "--help", action="store_true", help="show this text")
    parser.add_argument("-c", "--cfg", choices=["job"], help="print the settings, and run nothing")
    parser.add_argument("--resolve", action="store_true", help=argparse.SUPPRESS)  # Always so.
    parser.add_argument("-m", "--multirun", action="store_true", help="run each of seed=0,1,2")
    parser.add_argument("-cd", "--config-dir", metavar="DIR", help="a folder of your own configs")
    return parser


def _help(verb: str, config_dir: str | None) -> str:
    from gda_lightning.settings.compose import CONFIGS, GROUPS, choices, config_name

    keys = (CONFIGS / f"{config_name(verb)}.yaml").read_text(encoding="utf-8")
    if config_name(verb) == "train":
        folder = Path(config_dir) if config_dir else None
        groups = "".join(f"{group}: {', '.join(choices(group, folder))}\n" for group in GROUPS)
        keys = groups + "\n" + keys.partition("\n\n")[2]
    return f"{_parser(verb).format_help()}\n{keys}"


def _run(verb: str, arguments: Sequence[str]) -> None:
    import yaml

    from gda_lightning.settings.overrides import parse, sweep

    options = _parser(verb).parse_intermixed_args(arguments)
    if options.help:
        print(_help(verb, options.config_dir), end="")
        return
    jobs = list(sweep(options.overrides)) if options.multirun else [("", parse(options.overrides))]
    for name, given in jobs:
        if name and given.get("out"):
            given["out"] = os.path.join(given["out"], name)
    # All are checked first, so that a sweep does not fail at its last job.
    configs = [api.settings_for(verb, given, options.config_dir) for _, given in jobs]
    if options.cfg:
        print(yaml.safe_dump_all(configs, sort_keys=False, allow_unicode=True), end="")
        return
    for (_, given), config in zip(jobs, configs, strict=True):
        api.run(verb, given, config)


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 for finished work, 2 for a mistake in the input."""
    if arguments is None:
        tune_own_process()
        arguments = sys.argv[1:]
    verb, *rest = arguments or [""]
    try:
        if verb in ("-h", "--help", "--version"):
            print(__version__ if verb == "--version" else OVERVIEW)
        elif not verb or "=" in verb:
            raise InputError(f"a verb must come first.\n{OVERVIEW}")
        elif verb not in VERBS:
            raise unknown_choice("verb", verb, VERBS)
        else:
            _run(verb, rest)
    except (InputError, RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("Interrupted. The same command continues the run.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0
