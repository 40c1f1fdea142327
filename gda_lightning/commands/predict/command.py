"""`gda predict`: labels images with a finished run's classifier, and scores it where it can."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gda_lightning.classifier.stored import load_classifier, weights_file
from gda_lightning.classifier.trained import TrainedClassifier
from gda_lightning.commands.predict.config import PredictSettings
from gda_lightning.commands.predict.images import NewImages, open_new_images
from gda_lightning.data.notes import tell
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
    """What `gda predict` stores. `scores` are of the images that came with a label, if any did."""

    images: int
    labels: dict[str, int]
    classes: list[str]
    calibrated: bool
    metric: str | None
    scores: Scores | None
    warnings: list[str]


@dataclass(frozen=True)
class _Predictions:
    names: list[str]
    true_labels: list[str | None]
    probabilities: np.ndarray


def _predict_all(classifier: TrainedClassifier, images: NewImages) -> _Predictions:
    names, labels, found = [], [], []
    with progress_bar("Labelling", len(images.names), "images") as bar:
        for batch in images.batches(classifier.batch_size):
            names += batch.names
            labels += batch.labels
            found.append(classifier.probabilities_of_prepared(batch.pixels))
            bar.update(len(batch.names))
    if not found:
        raise InputError("none of the input's images can be read.")
    return _Predictions(names, labels, np.concatenate(found))


def _write(
    predictions: _Predictions, classifier: TrainedClassifier, warnings: list[str], out: Path
) -> PredictResults:
    classes, known = classifier.classes, [x is not None for x in predictions.true_labels]
    predicted = classifier.calibration.predict(predictions.probabilities)
    rows = [
        {"path": name, "label": classes[label], "confidence": round(float(row[label]), 6)}
        | ({"true_label": truth} if any(known) else {})
        | {f"probability_{x}": round(y, 6) for x, y in zip(classes, row.tolist(), strict=True)}
        for name, label, truth, row in zip(
            predictions.names,
            predicted,
            predictions.true_labels,
            predictions.probabilities,
            strict=True,
        )
    ]
    write_csv(out / "predictions.csv", rows)
    counts = dict(Counter(classes[x] for x in predicted).most_common())
    metric = scores = None
    if any(known):
        truth = np.array([classes.index(x) for x in predictions.true_labels if x is not None])
        scores = score(predictions.probabilities[known], truth, predicted=predicted[known])
        metric = usual_metric(np.bincount(truth))
        draw_confusion(scores, classes, out / "confusion.png", "labelled")
    calibrated = classifier.temperature is not None
    return PredictResults(len(rows), counts, classes, calibrated, metric, scores, warnings)


def _file_stamps(path: Path, images: NewImages) -> str:
    """Digest the input's files. Finished folders store this, so its form must not change."""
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
    # The default folder is named by the content of the classifier and of the input.
    out = settings.out or Path("runs", f"predict-{digest(inputs)[:6]}").absolute()
    # Predicting comes before the folder is claimed, so that an unreadable file leaves it free.
    predictions = None if (out / RESULTS).exists() else _predict_all(classifier, images)
    tell(images.notes())

    def write() -> PredictResults:
        warnings = [note.text for note in images.notes() if note.warning]
        return _write(predictions or _predict_all(classifier, images), classifier, warnings, out)

    return unless_finished(settings, out, inputs, write)
