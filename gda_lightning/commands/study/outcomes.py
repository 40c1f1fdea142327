"""What finished cells got right, on the images that choose and on those that report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gda_lightning.commands.study.cell import Cell
from gda_lightning.engine.seeding import lasting_permutation
from gda_lightning.errors import InputError
from gda_lightning.metrics.scores import image_scores
from gda_lightning.store import upgrade
from gda_lightning.store.files import read_json
from gda_lightning.store.results import ANSWERS, RESULTS

SPLITS = ("validation", "test")


@dataclass(frozen=True)
class Outcome:
    """The last three have an (n,) array for each of "validation" and "test".

    The mean of `scores` is the study's metric. For accuracy, they are `right`.
    """

    cell: Cell
    results: dict[str, Any]
    right: dict[str, np.ndarray]
    scores: dict[str, np.ndarray]
    labels: dict[str, np.ndarray]

    def of(self, cell: Cell) -> "Outcome":
        """For another arm's cell in the same folder."""
        return replace(self, cell=cell)


def halves(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two fixed, stratified halves of the rows."""
    shuffled = lasting_permutation(len(labels), 0, "test halves")
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    return by_class[::2], by_class[1::2]


def probabilities_of(outcome: Outcome, split: str, halve_test: bool) -> np.ndarray:
    with np.load(outcome.cell.folder / ANSWERS) as file:
        stored = upgrade.answers(file, len(outcome.results["classes"]))
    if not halve_test:
        return stored[f"{split}_probabilities"]
    return stored["test_probabilities"][halves(stored["test_labels"])[SPLITS.index(split)]]


def read_outcomes(cells: Sequence[Cell], halve_test: bool, metric: str) -> list[Outcome]:
    outcomes = []
    for cell in cells:
        if not cell.finished:
            continue
        if not (cell.folder / ANSWERS).exists():
            raise InputError(
                f"{cell.folder} lacks {ANSWERS}. Move the folder away to run it again."
            )
        right, scores, labels = {}, {}, {}
        with np.load(cell.folder / ANSWERS) as stored:
            parts = halves(stored["test_labels"]) if halve_test else (slice(None),) * 2
            for split, rows in zip(SPLITS, parts, strict=True):
                source = "test" if halve_test else split
                labels[split] = stored[f"{source}_labels"][rows]
                scores[split] = right[split] = stored[f"{source}_answers"][rows] == labels[split]
                # Accuracy needs no probabilities, and a refit has no validation images.
                if metric != "accuracy" and len(labels[split]):
                    probabilities = stored[f"{source}_probabilities"][rows]
                    scores[split] = image_scores(metric, probabilities, labels[split])
        outcomes.append(Outcome(cell, read_json(cell.folder / RESULTS), right, scores, labels))
    return outcomes
