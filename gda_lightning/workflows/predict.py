"""`gda predict`: labels images with a finished run's classifier."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gda_lightning.classifier.trained import BATCH_SIZE, TrainedClassifier
from gda_lightning.datamodules.folders import image_files
from gda_lightning.datamodules.npz import map_member, member_names
from gda_lightning.errors import InputError
from gda_lightning.files.results import RESULTS, Finished
from gda_lightning.files.storage import (
    content_digest,
    default_cache,
    digest,
    file_stamp,
    write_csv,
)
from gda_lightning.settings.predict import PredictSettings
from gda_lightning.system.console import progress_bar
from gda_lightning.system.hardware import cuda_device_count
from gda_lightning.workflows.run_folder import unless_finished
from gda_lightning.workflows.stored_classifier import load_classifier, weights_file


@dataclass(frozen=True)
class PredictResults:
    images: int
    labels: dict[str, int]


def _images(path: Path) -> tuple[list[str], Any]:
    """The names for the table, and the images or their paths."""
    if path.suffix == ".npz":
        if "image" not in (names := member_names(path)):
            raise InputError(f"{path} needs the array 'image', and has {names}.")
        images = map_member(path, "image", default_cache())
        return [f"{path}[{row}]" for row in range(len(images) if images.ndim else 0)], images
    files = image_files(path) if path.is_dir() else [path]
    return list(map(str, files)), files


def _stamp(path: Path, names: Sequence[str]) -> str:
    return digest([file_stamp(Path(name)) for name in (names if path.is_dir() else [str(path)])])


def _label(classifier: TrainedClassifier, images: Any, count: int) -> list[tuple[str, float]]:
    answers = []
    with progress_bar("Labelling", count, "images") as bar:
        for start in range(0, count, BATCH_SIZE):
            answers += classifier.predict(images[start : start + BATCH_SIZE])
            bar.update(len(answers) - bar.n)
    return answers


def predict(settings: PredictSettings) -> Finished:
    weights, path = weights_file(settings.run), settings.input
    classifier = load_classifier(weights, "cuda" if cuda_device_count() else "cpu")
    names, images = _images(path)
    if not names:
        raise InputError(f"input={path} holds no images.")
    inputs = {"classifier": content_digest(weights), "input": _stamp(path, names)}
    # The default folder is named by the content of the two, which the settings do not show.
    out = settings.out or Path("runs", f"predict-{digest(inputs)[:6]}").absolute()
    # Before the folder is claimed, so that an unreadable file leaves it free.
    answers = [] if (out / RESULTS).exists() else _label(classifier, images, len(names))

    def write() -> PredictResults:
        rows = [
            {"path": name, "label": label, "confidence": round(confidence, 6)}
            for name, (label, confidence) in zip(names, answers, strict=True)
        ]
        write_csv(out / "predictions.csv", rows)
        return PredictResults(len(rows), dict(Counter(label for label, _ in answers).most_common()))

    return unless_finished(settings, out, inputs, write)
