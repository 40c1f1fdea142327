"""`gda predict`: labels images with a finished run's classifier, and scores it where it can."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gda_lightning.classifier.stored import load_classifier, weights_file
from gda_lightning.classifier.trained import TrainedClassifier
from gda_lightning.commands.predict.config import PredictSettings
from gda_lightning.data.notes import tell
from gda_lightning.data.sources.new_images import NewImages, open_new_images
from gda_lightning.engine.console import progress_bar
from gda_lightning.engine.hardware import cuda_device_count
from gda_lightning.errors import InputError
from gda_lightning.metrics.scores import Scores, score, usual_metric
from gda_lightning.report.confusion_figure import draw_confusion
from gda_lightning.store.files import content_digest, default_cache, digest, file_stamp, write_csv
from gda_lightning.store.results import RESULTS, Finished
from gda_lightning.store.run_folder import unless_finished


@dataclass(frozen=True)
class PredictResults:
    """`scores` are of the images that came with a label, if any did."""

    images: int
    labels: dict[str, int]
    classes: list[str]
    calibrated: bool
    metric: str | None
    scores: Scores | None
    warnings: list[str]


@dataclass(frozen=True)
class _Answers:
    names: list[str]
    true_labels: list[str | None]
    probabilities: np.ndarray


def _answer(classifier: TrainedClassifier, images: NewImages) -> _Answers:
    names, labels, found = [], [], []
    with progress_bar("Labelling", len(images.names), "images") as bar:
        for batch in images.batches(classifier.batch_size):
            names += batch.names
            labels += batch.labels
            found.append(classifier.probabilities_of_prepared(batch.pixels))
            bar.update(len(batch.names))
    if not found:
        raise InputError("none of the input's images can be read.")
    return _Answers(names, labels, np.concatenate(found))


def _write(
    answers: _Answers, classifier: TrainedClassifier, warnings: list[str], out: Path
) -> PredictResults:
    classes, known = classifier.classes, [x is not None for x in answers.true_labels]
    rows = [
        {"path": name, "label": classes[row.argmax()], "confidence": round(float(row.max()), 6)}
        | ({"true_label": truth} if any(known) else {})
        | {f"probability_{x}": round(y, 6) for x, y in zip(classes, row.tolist(), strict=True)}
        for name, truth, row in zip(
            answers.names, answers.true_labels, answers.probabilities, strict=True
        )
    ]
    write_csv(out / "predictions.csv", rows)
    counts = dict(Counter(classes[x] for x in answers.probabilities.argmax(1)).most_common())
    metric = scores = None
    if any(known):
        truth = np.array([classes.index(x) for x in answers.true_labels if x is not None])
        scores = score(answers.probabilities[known], truth)
        metric = usual_metric(np.bincount(truth))
        draw_confusion(scores, classes, out / "confusion.png", "labelled")
    calibrated = classifier.temperature is not None
    return PredictResults(len(rows), counts, classes, calibrated, metric, scores, warnings)


def _file_stamps(path: Path, images: NewImages) -> str:
    """As format 1 stored it, so that its finished folders are still recognised."""
    files = map(Path, images.names) if path.is_dir() else [path]
    return digest([file_stamp(file) for file in files if file.exists()])


def predict(settings: PredictSettings) -> Finished:
    weights, path = weights_file(settings.run), settings.input
    classifier = load_classifier(weights, "cuda" if cuda_device_count() else "cpu")
    images = open_new_images(
        path, classifier.preparation, classifier.classes, default_cache(), settings.data.options
    )
    inputs = {"classifier": content_digest(weights), "input": _file_stamps(path, images)}
    inputs["images or labels"] = images.stamp
    # The default folder is named by the content of the two, which the settings do not show.
    out = settings.out or Path("runs", f"predict-{digest(inputs)[:6]}").absolute()
    # Before the folder is claimed, so that an unreadable file leaves it free.
    answers = None if (out / RESULTS).exists() else _answer(classifier, images)
    tell(images.notes())

    def write() -> PredictResults:
        warnings = [note.text for note in images.notes() if note.warning]
        return _write(answers or _answer(classifier, images), classifier, warnings, out)

    return unless_finished(settings, out, inputs, write)
