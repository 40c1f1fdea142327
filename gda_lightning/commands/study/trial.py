"""One trial of a study, and how well it predicted the validation and test images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gda_lightning.commands.study.arms import Arm
from gda_lightning.config.command import Overrides
from gda_lightning.engine.seeding import lasting_permutation
from gda_lightning.errors import InputError
from gda_lightning.metrics.operating import SPECIFICITY, Alarms
from gda_lightning.metrics.scores import image_scores
from gda_lightning.run.config import RunSettings
from gda_lightning.run.operating import negative_label
from gda_lightning.store import upgrade
from gda_lightning.store.files import read_json
from gda_lightning.store.results import ANSWERS, RESULTS

SPLITS = ("validation", "test")


@dataclass(frozen=True)
class Trial:
    """One arm at one seed and fold. It is an ordinary run of `gda train` with `keys`."""

    arm: Arm
    keys: Overrides
    settings: RunSettings

    @property
    def folder(self) -> Path:
        return self.settings.folder

    @property
    def finished(self) -> bool:
        return (self.folder / RESULTS).exists()


def unfinished(trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials that are still to run, one for each folder."""
    # Two arms share a folder if one's keys only repeat the other's defaults.
    return list({trial.folder: trial for trial in trials if not trial.finished}.values())


@dataclass(frozen=True)
class Outcome:
    """What a finished trial scored.

    Attributes:
        results: The content of its results.json.
        correct: For "validation" and "test", (N,) whether each image was predicted correctly.
        scores: For the same splits, (N,) values whose mean is the study's metric.
    """

    trial: Trial
    results: dict[str, Any]
    correct: dict[str, np.ndarray]
    scores: dict[str, np.ndarray]


def one_per_folder(outcomes: Iterable[Outcome]) -> list[Outcome]:
    return list({outcome.trial.folder: outcome for outcome in outcomes}.values())


def chosen_real_fraction(results: dict[str, Any]) -> float | None:
    """Return the real images' fraction of a trial's loss, if the trial chose that itself."""
    return (results.get("head") or {}).get("real_fraction")


def halves(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut the rows into two stratified halves, which are the same on every call."""
    shuffled = lasting_permutation(len(labels), 0, "test halves")
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    return by_class[::2], by_class[1::2]


def _stored_rows(
    test_labels: np.ndarray, split: str, test_halved: bool
) -> tuple[str, np.ndarray | slice]:
    """Return the split of a trial, and its rows, that serve as the study's `split`."""
    if test_halved:
        return "test", halves(test_labels)[SPLITS.index(split)]
    return split, slice(None)


class Predicted(NamedTuple):
    """(N, classes) probabilities, and (N,) predicted labels. The two may disagree."""

    probabilities: np.ndarray
    labels: np.ndarray


def read_predicted(outcome: Outcome, split: str, test_halved: bool) -> Predicted:
    """Return the trial's predictions for the study's `split`."""
    with np.load(outcome.trial.folder / ANSWERS) as file:
        stored = upgrade.answers(file, len(outcome.results["classes"]))
    source, rows = _stored_rows(stored["test_labels"], split, test_halved)
    return Predicted(stored[f"{source}_probabilities"][rows], stored[f"{source}_answers"][rows])


def judged_scores(
    metric: str, settings: RunSettings, classes: list[str], predicted: Predicted, labels: np.ndarray
) -> np.ndarray:
    """Return (N,) values whose mean is the study's metric."""
    if metric != SPECIFICITY:
        return image_scores(metric, predicted.probabilities, labels, predicted.labels)
    negative = negative_label(settings.operating, classes)
    alarms = Alarms.of(predicted.probabilities, labels, None, negative)
    # A fold may lack a kind of image. All folds together decide, and they have both.
    if not alarms.has_both_kinds:
        return np.zeros(len(labels))
    return alarms.specificity_scores(settings.operating.recall)


def read_outcome(trial: Trial, test_halved: bool, metric: str) -> Outcome:
    """Score the stored predictions of a finished trial."""
    if not (trial.folder / ANSWERS).exists():
        raise InputError(f"{trial.folder} lacks {ANSWERS}. Move the folder away to run it again.")
    results = upgrade.trial_results(read_json(trial.folder / RESULTS))
    correct, scores = {}, {}
    with np.load(trial.folder / ANSWERS) as stored:
        for split in SPLITS:
            source, rows = _stored_rows(stored["test_labels"], split, test_halved)
            labels = stored[f"{source}_labels"][rows]
            predicted = stored[f"{source}_answers"][rows]
            scores[split] = correct[split] = predicted == labels
            # Accuracy needs no probabilities, and a refit has no validation images.
            if metric != "accuracy" and len(labels):
                given = Predicted(stored[f"{source}_probabilities"][rows], predicted)
                classes = results["classes"]
                scores[split] = judged_scores(metric, trial.settings, classes, given, labels)
    return Outcome(trial, results, correct, scores)
