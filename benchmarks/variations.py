"""`generator=vary` against a tuned real-only ResNet18, at one seed and equal steps.

A cheap stand-in for wins.py. Validation images choose the baseline, one setting at a time, and
then how the variations are mixed in. Test images only measure those two runs.
"""

from pathlib import Path
from typing import Any

import numpy as np
from common import describe_hardware, print_table, right_on_test
from five_sets import TITLES, chosen_sets, parser_of_sets
from photographs import balanced, interval

import gda_lightning
from gda_lightning.components.generator.vary import Vary
from gda_lightning.files.storage import digest

Keys = dict[str, Any]
STEPS = 600
SHARED = {"augment": "strong", "optim.weight_decay": 0.005, "mG": 0, "monitor.evaluations": 1}
VARIED = {"generator": "vary", "mG": 15_000, "finish_on_real": 0.3}
UNMEASURED = {"monitor.samples": 200, "quality.samples": 200, "quality.features": "random_conv"}
HALF, TURNED = {"augment.strength": 0.5}, {"augment.quarter_turns": True}
GENTLE = {f"augment.{move}": False for move in ("zoom", "shear", "colour", "erasing")}
WITHOUT_AN_UP = ("flowers", "blood")


def best(common: Keys, options: list[Keys], folder: Path) -> tuple[Keys, dict[str, Any]]:
    """The option with the best validation score, and its results."""
    tried = []
    for keys in options:
        out = folder / digest(common, keys)
        tried.append((keys, results := gda_lightning.train(**common | keys, out=out)))
        print(f"{folder.name}: validation {100 * validation_score(results):.1f} with {keys}")
    return max(tried, key=lambda pair: validation_score(pair[1]))


def validation_score(results: dict[str, Any]) -> float:
    return results["validation"]["balanced_accuracy"]


def row(title: str, real: dict[str, Any], varied: dict[str, Any]) -> list[object]:
    with np.load(Path(real["out"], "answers.npz")) as stored:
        labels = stored["test_labels"]
    before, after = (right_on_test(results["out"]) for results in (real, varied))
    low, high = interval(after - before, labels)
    gain = f"{balanced(after - before, labels):+.1f} ({low:+.1f} to {high:+.1f})"
    return [title, real["steps"], *(f"{balanced(x, labels):.1f}" for x in (before, after)), gain]


def compare(name: str, data: Keys, folder: Path, longer: bool) -> list[list[object]]:
    common = data | SHARED | UNMEASURED | {"steps": STEPS}
    common |= {"data.size": 32} if name == "blood" else {}
    moves = [TURNED, TURNED | HALF | GENTLE] if name in WITHOUT_AN_UP else [{}, HALF]
    tuned, real = best(common, moves, folder)
    for change in ({"optim.weight_decay": 0.015}, {"optim.lr": 0.03}):
        tuned, real = best(common, [tuned, tuned | change], folder)
    mixed, varied = best(common, [tuned | VARIED | x for x in Vary.candidates()[:2]], folder)
    rows = [row(TITLES[name], real, varied)]
    if longer:
        common["steps"] *= 4
        pair = tuned, mixed | {"mG": 4 * mixed["mG"]}
        rows.append(row(TITLES[name], *(best(common, [keys], folder)[1] for keys in pair)))
    return rows


if __name__ == "__main__":
    parser = parser_of_sets(__doc__, "runs/variations")
    parser.add_argument("--longer", action="store_true", help="repeat at four times the steps")
    given = parser.parse_args()
    sets = chosen_sets(parser, given.sets or ["digits"])
    found = [compare(name, keys, given.out / name, given.longer) for name, keys in sets.items()]
    print(describe_hardware())
    print_table(["Set", "Steps", "Real only", "With `vary`", "Gain"], [x for y in found for x in y])
