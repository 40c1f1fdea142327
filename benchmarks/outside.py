"""Runs the default study on a few CIFAR-10 images a class, with a pool made by Stable Diffusion.

    python benchmarks/run.py outside $CIFAR $POOL --per-class 2 5 10 50 --draws 3

Each draw takes other training files, and the same 1,000 test files. It resumes, and its table has
every study that has finished under --out.
"""

import argparse
import json
import shutil
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from common import describe_hardware, print_table

import gda_lightning

TEST_PER_CLASS = 100
FILES_BETWEEN_DRAWS = 100


def draw_folder(cifar: Path, per_class: int, draw: int, out: Path) -> Path:
    """Copy one draw's training files, and the test files, into class folders."""
    folder, first = out / "data" / f"{per_class}-{draw}", draw * FILES_BETWEEN_DRAWS
    splits = {"train": slice(first, first + per_class), "test": slice(TEST_PER_CLASS)}
    for split, rows in splits.items():
        for source in sorted((cifar / split).iterdir()):
            if not (target := folder / split / source.name).exists():
                target.mkdir(parents=True)
                for file in sorted(source.iterdir())[rows]:
                    shutil.copy(file, target)
    return folder


def pool_folder(pool: Path, cifar: Path, out: Path) -> Path:
    """Sort a clone of CIFAKE into class folders. It calls an image of class 3 `1000 (3).jpg`."""
    if not (files := sorted(pool.glob("DATASET/train/FAKE/*.jpg"))):
        return pool
    classes = sorted(folder.name for folder in (cifar / "train").iterdir())
    for file in files:
        name, _, number = file.stem.partition(" ")
        target = out / "pool" / classes[int(number.strip("()") or 1) - 1] / f"{name}.jpg"
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)
    return out / "pool"


def real_only_score(results: dict[str, Any], folder: Path) -> float:
    """Refit the study's best baseline on all its real images, as the deployed model was."""
    if not results["deployed"]["m_G"]:
        return results["deployed"]["score"]
    best = results["baseline"]["best"]
    keys = {"model": best["model"], **best.get("overrides", {}), "mG": 0, "data.folds": 1}
    if best["steps"]:
        keys |= {"augment": best["augment"], "steps": best["steps"]}
    data = folder.parent / "data" / "-".join(folder.name.split("-")[:2])
    run = gda_lightning.train(f"data.path={data}", **keys, brief=True, out=f"{folder}-real-only")
    return run["test"]["accuracy"]


def real_only_curve(studies: dict[tuple[str, int], list]) -> dict[int, float]:
    """Return the mean real-only score for each number of real images."""
    return {
        found[0][0]["deployed"]["images"]: fmean(score for _, score in found)
        for (model, _), found in sorted(studies.items())
        if model == "auto"
    }


def estimated_worth(results: dict[str, Any]) -> str:
    return str((results["more_labels"] or {}).get("synthetic_is_worth") or "none")


def true_worth(found: list[dict[str, Any]], curve: dict[int, float]) -> str:
    """Read off the curve how many more real images give the score of the studies' leading arms."""
    scores = [x["recommendation"]["baseline_test_accuracy"] + x["test_gain"]["gain"] for x in found]
    if fmean(scores) > max(curve.values()):
        return "beyond the table"
    matching = np.exp(np.interp(fmean(scores), list(curve.values()), np.log(list(curve))))
    return f"{max(0, matching - found[0]['m_S']):.0f}"


def print_studies(out: Path) -> None:
    studies = defaultdict(list)
    for file in sorted(out.glob("*/plan.json")):
        if (finished := file.with_name("results.json")).exists():
            results = json.loads(finished.read_text())
            per_class, _, model = file.parent.name.split("-")
            studies[model, int(per_class)].append((results, real_only_score(results, file.parent)))
    rows, curve = [], real_only_curve(studies)
    for (model, per_class), found in sorted(studies.items()):
        gains = [100 * (results["deployed"]["score"] - real_only) for results, real_only in found]
        rows.append(
            [
                f"{per_class}" if model == "auto" else f"{per_class}, `model={model}`",
                f"{100 * fmean(real_only for _, real_only in found):.1f}",
                f"{100 * fmean(results['deployed']['score'] for results, _ in found):.1f}",
                ", ".join(f"{gain:+.1f}" for gain in gains),
                f"{sum(results['verdict'] == 'helps' for results, _ in found)} of {len(found)}",
                ", ".join(estimated_worth(results) for results, _ in found),
                true_worth([results for results, _ in found], curve) if model == "auto" else "",
            ]
        )
    header = ["Real images a class", "Real only", "Deployed", "Gain by draw", '"Helps"']
    print_table([*header, "Worth in real images: estimate", "Truth"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar", type=Path, help="a folder with train/ and test/")
    parser.add_argument("pool", type=Path, help="class folders, or a clone of CIFAKE")
    parser.add_argument("--per-class", type=int, nargs="*", default=[2, 5, 10, 50])
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--model", default="auto", help="by default the study chooses")
    parser.add_argument("--out", type=Path, default=Path("runs/outside"))
    options = parser.parse_args()
    pool = pool_folder(options.pool, options.cifar, options.out)
    for draw in range(options.draws):
        for per_class in options.per_class:
            gda_lightning.study(
                f"data.path={draw_folder(options.cifar, per_class, draw, options.out)}",
                f"generator.source={pool}",
                *([] if options.model == "auto" else [f"model={options.model}"]),
                out=options.out / f"{per_class}-{draw}-{options.model}",
            )
    print(describe_hardware())
    print_studies(options.out)
