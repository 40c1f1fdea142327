"""The five small sets on which generators are judged."""

import argparse
from pathlib import Path
from typing import Any

TITLES = {
    "digits": "Digits (100)",
    "fashion": "Fashion-MNIST (500)",
    "cifar": "CIFAR-10 (JPEG copy, 500)",
    "flowers": "Flowers (500)",
    "blood": "Blood cells (1,000)",
}
KEYS: dict[str, dict[str, Any]] = {
    "digits": {"data": "digits"},
    "fashion": {"data": "fashion_mnist", "mS": 500},
    "cifar": {"mS": 500},
    "flowers": {},
    "blood": {},
}


def parser_of_sets(description: str | None, out: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "sets", nargs="*", help=f"digits, or NAME=PATH for {', '.join([*KEYS][1:])}"
    )
    parser.add_argument("--out", type=Path, default=Path(out), help="finished work is kept here")
    return parser


def chosen_sets(parser: argparse.ArgumentParser, words: list[str]) -> dict[str, dict[str, Any]]:
    """The keys that load each set that was named."""
    found = {}
    for name, _, path in (word.partition("=") for word in words):
        if name not in KEYS or bool(path) == (name == "digits"):
            parser.error(f"cannot use {name}. Give digits, or NAME=PATH with one of {[*KEYS][1:]}.")
        found[name] = KEYS[name] | ({"data.path": path} if path else {})
    return found
