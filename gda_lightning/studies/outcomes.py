"""What finished cells got right, on the images that choose and on those that report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gda_lightning.errors import InputError
from gda_lightning.files.results import ANSWERS, RESULTS
from gda_lightning.files.storage import read_json
from gda_lightning.studies.plan import Arm, Cell
from gda_lightning.system.seeding import lasting_permutation

SPLITS = ("validation", "test")


@dataclass(frozen=True)
class Outcome:
    """`right` and `labels` have an (n,) array for each of "validation" and "test"."""

    cell: Cell
    results: dict[str, Any]
    right: dict[str, np.ndarray]
    labels: dict[str, np.ndarray]


def validation_is_unusable(results: dict[str, Any]) -> bool:
    provenance = results["provenance"]
    leaked = provenance and (provenance["seen"]["validation"] or provenance["training_set_of"])
    return bool(leaked) or not results["validation"]["n"]


def halves(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two fixed, stratified halves of the rows."""
    shuffled = lasting_permutation(len(labels), 0, "test halves")
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    return by_class[::2], by_class[1::2]


def read_outcomes(cells: Sequence[Cell], halve_test: bool) -> list[Outcome]:
    outcomes = []
    for cell in cells:
        if not cell.finished:
            continue
        if not (cell.folder / ANSWERS).exists():
            raise InputError(
                f"{cell.folder} lacks {ANSWERS}. Move the folder away to run it again."
            )
        with np.load(cell.folder / ANSWERS) as stored:
            labels = {split: stored[f"{split}_labels"] for split in SPLITS}
            right = {split: stored[f"{split}_answers"] == labels[split] for split in SPLITS}
        if halve_test:
            rows = dict(zip(SPLITS, halves(labels["test"]), strict=True))
            right, labels = ({x: both["test"][rows[x]] for x in SPLITS} for both in (right, labels))
        outcomes.append(Outcome(cell, read_json(cell.folder / RESULTS), right, labels))
    return outcomes


def correctness(outcomes: Sequence[Outcome], split: str) -> dict[Arm, dict[int, np.ndarray]]:
    """By arm and seed."""
    found: dict[Arm, dict[int, np.ndarray]] = {}
    for outcome in outcomes:
        found.setdefault(outcome.cell.arm, {})[outcome.cell.settings.seed] = outcome.right[split]
    return found
