"""`gda predict`: labels images with a finished run's classifier, and scores it where it can."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gda_lightning.classifier.stored import load_classifier, weights_file
from gda_lightning.classifier.trained import Outputs, TrainedClassifier
from gda_lightning.commands.predict.config import PredictSettings
from gda_lightning.commands.predict.images import NewImages, open_new_images
from gda_lightning.data.notes import tell
from gda_lightning.engine.console import progress_bar
from gda_lightning.engine.hardware import cuda_device_count
from gda_lightning.errors import InputError
from gda_lightning.metrics.operating import Alarms
from gda_lightning.metrics.scores import Scores, score, usual_metric
from gda_lightning.report.confusion_figure import draw_confusion
from gda_lightning.store.files import content_digest, digest, file_stamp, write_csv
from gda_lightning.store.results import RESULTS, Finished
from gda_lightning.store.run_folder import unless_finished


@dataclass(frozen=True)
class PredictResults:
    """What `gda predict` stores. `scores` are of the images that came with a label, if any did."""

    images: int
    labels: dict[str, int]
    classes: list[str]
    calibrated: bool
    metric: str | None
    scores: Scores | None
    warnings: list[str]
    unfamiliar: int | None
    operating: dict[str, Any] | None


@dataclass(frozen=True)
class _Predictions:
    names: list[str]
    true_labels: list[str | None]
    outputs: Outputs


def _predict_all(classifier: TrainedClassifier, images: NewImages) -> _Predictions:
    names, labels, found = [], [], []
    with progress_bar("Labelling", len(images.names), "images") as bar:
        for batch in images.batches(classifier.batch_size):
            names += batch.names
            labels += batch.labels
            found.append(classifier.outputs_of_prepared(batch.pixels))
            bar.update(len(batch.names))
    if not found:
        raise InputError("none of the input's images can be read.")
    return _Predictions(names, labels, Outputs.joined(found))


def _rows(predictions: _Predictions, classifier: TrainedClassifier) -> list[dict[str, Any]]:
    rows, has_labels = [], any(label is not None for label in predictions.true_labels)
    for index, prediction in enumerate(classifier.predictions_from(predictions.outputs)):
        row: dict[str, Any] = {"path": predictions.names[index], "label": prediction.label}
        row["confidence"] = round(prediction.confidence, 6)
        if has_labels:
            row["true_label"] = predictions.true_labels[index]
        probabilities = predictions.outputs.probabilities[index].tolist()
        for name, probability in zip(classifier.classes, probabilities, strict=True):
            row[f"probability_{name}"] = round(probability, 6)
        if prediction.unfamiliarity is not None:
            row["unfamiliarity"] = round(prediction.unfamiliarity, 4)
            row["unfamiliar"] = prediction.unfamiliar
        rows.append(row)
    return rows


def _write(
    predictions: _Predictions, classifier: TrainedClassifier, warnings: list[str], out: Path
) -> PredictResults:
    rows, classes = _rows(predictions, classifier), classifier.classes
    write_csv(out / "predictions.csv", rows)
    known = [label is not None for label in predictions.true_labels]
    truth = np.array([classes.index(x) for x in predictions.true_labels if x is not None], int)
    probabilities = predictions.outputs.probabilities[known]
    metric = scores = operating = None
    if any(known):
        scores = score(
            probabilities, truth, predicted=classifier.calibration.predict(probabilities)
        )
        metric = usual_metric(np.bincount(truth))
        draw_confusion(scores, classes, out / "confusion.png", "labelled")
    if classifier.operating:
        negative, threshold = classifier.operating
        rates = Alarms.of(probabilities, truth, None, negative).rates(threshold)
        operating = {"negative": classes[negative], "threshold": threshold, "labelled": rates}
    return PredictResults(
        images=len(rows),
        labels=dict(Counter(row["label"] for row in rows).most_common()),
        classes=classes,
        calibrated=classifier.temperature is not None,
        metric=metric,
        scores=scores,
        warnings=warnings,
        unfamiliar=sum(row["unfamiliar"] for row in rows) if classifier.familiarity else None,
        operating=operating,
    )


def _file_stamps(path: Path, images: NewImages) -> str:
    """Digest the input's files. Finished folders store this, so its form must not change."""
    files = map(Path, images.names) if path.is_dir() else [path]
    return digest([file_stamp(file) for file in files if file.exists()])


def predict(settings: PredictSettings) -> Finished:
    weights, path = weights_file(settings.run), settings.input
    classifier = load_classifier(weights, "cuda" if cuda_device_count() else "cpu")
    images = open_new_images(
        path, classifier.preparation, classifier.classes, settings.cache, settings.data.options
    )
    inputs = {"classifier": content_digest(weights), "input": _file_stamps(path, images)}
    inputs["images or labels"] = images.stamp
    # The default folder is named by the content of the classifier and of the input.
    out = settings.out or Path("runs", f"predict-{digest(inputs)[:6]}").absolute()
    # Predicting comes before the folder is claimed, so that an unreadable file leaves it free.
    predictions = None if (out / RESULTS).exists() else _predict_all(classifier, images)
    tell(images.notes())

    def write() -> PredictResults:
        warnings = [note.text for note in images.notes() if note.warning]
        return _write(predictions or _predict_all(classifier, images), classifier, warnings, out)

    return unless_finished(settings, out, inputs, write)
