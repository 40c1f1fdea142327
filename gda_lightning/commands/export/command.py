"""`gda export`: a finished run's classifier as one ONNX file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gda_lightning.classifier.stored import load_classifier, weights_file
from gda_lightning.commands.export.config import ExportSettings
from gda_lightning.commands.export.onnx_model import export_onnx, output_names
from gda_lightning.store.files import content_digest
from gda_lightning.store.results import Finished
from gda_lightning.store.run_folder import unless_finished


@dataclass(frozen=True)
class ExportResults:
    """What `gda export` stores. `largest_difference` is between ONNX Runtime and torch."""

    classes: list[str]
    preparation: dict[str, Any]
    calibrated: bool
    largest_difference: float
    decision_weights: tuple[float, ...] | None
    outputs: list[str]
    plain: bool


def export(settings: ExportSettings) -> Finished:
    weights = weights_file(settings.run)
    classifier = load_classifier(weights)
    inputs, preparation = {"classifier": content_digest(weights)}, classifier.preparation
    name = f"export-{inputs['classifier'][:6]}{'-plain' if settings.plain else ''}"
    out = settings.out or Path("runs", name).absolute()

    def write() -> ExportResults:
        difference = export_onnx(classifier, out / "model.onnx", settings.plain)
        calibrated = classifier.temperature is not None
        return ExportResults(
            classifier.classes,
            preparation.to_json(),
            calibrated,
            difference,
            classifier.decision_weights,
            outputs=output_names(classifier),
            plain=settings.plain,
        )

    return unless_finished(settings, out, inputs, write)
