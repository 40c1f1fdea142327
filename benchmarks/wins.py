"""Runs `gda study` on each set, from scratch and with a frozen backbone, and prints a table.

It resumes, and its table has every study that has finished under --out, so sets can be run one at
a time. With no set it only prints.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from common import describe_hardware, print_table
from five_sets import TITLES, keys_of_set

import gda_lightning

MODELS = {"resnet18": "From scratch", "frozen": "With a frozen backbone"}
HEADER = "Set, Real only, Leading arm, Test gain"


def format_gain(interval: dict[str, float]) -> str:
    gain, low, high = (100 * interval[name] for name in ("gain", "gain_low", "gain_high"))
    return f"{gain:+.1f} ({low:+.1f} to {high:+.1f})"


def row(title: str, results: dict[str, Any]) -> list[object]:
    leader, score = results["leader"], f"baseline_test_{results['metric']}"
    return [
        title,
        f"{100 * results['recommendation'][score]:.1f}",
        f"{leader['m_G']:,} from `{leader['generator']}`",
        format_gain(results["test_gain"]),
    ]


def print_wins(folder: Path, heading: str) -> None:
    files = {title: folder / name / "results.json" for name, title in TITLES.items()}
    found = {title: json.loads(file.read_text()) for title, file in files.items() if file.exists()}
    found = {title: results for title, results in found.items() if results.get("test_gain")}
    print(f"\n{heading}")
    if found:
        print_table(HEADER.split(", "), [row(title, results) for title, results in found.items()])
    if absent := [title for title in files if title not in found]:
        print(f"Not run: {'; '.join(absent)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"digits, or NAME=PATH for {[*TITLES][1:]}")
    parser.add_argument("--out", type=Path, default=Path("runs/wins"), help="keeps finished work")
    parser.add_argument("--model", choices=MODELS, help="only this half of the table")
    parser.add_argument("--key", action="append", default=[], help="such as study.minutes=60")
    options = parser.parse_args()
    for argument in options.sets:
        for model in [options.model] if options.model else MODELS:
            keys, name = keys_of_set(argument, model, options.out), argument.partition("=")[0]
            gda_lightning.study(*options.key, **keys, model=model, out=options.out / model / name)
    print(describe_hardware())
    for model, heading in MODELS.items():
        print_wins(options.out / model, heading)
