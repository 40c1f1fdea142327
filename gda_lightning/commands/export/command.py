"""`gda export`: a finished run's classifier as one ONNX file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gda_lightning.classifier.stored import load_classifier, weights_file
from gda_lightning.commands.export.config import ExportSettings
from gda_lightning.commands.export.onnx_model import export_onnx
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


def export(settings: ExportSettings) -> Finished:
    weights = weights_file(settings.run)
    classifier = load_classifier(weights)
    inputs, preparation = {"classifier": content_digest(weights)}, classifier.preparation
    out = settings.out or Path("runs", f"export-{inputs['classifier'][:6]}").absolute()

    def write() -> ExportResults:
        difference = export_onnx(
            classifier.network,
            classifier.classes,
            classifier.shape,
            classifier.calibration,
            preparation.fit,
            out / "model.onnx",
        )
        calibrated = classifier.temperature is not None
        return ExportResults(
            classifier.classes,
            preparation.to_json(),
            calibrated,
            difference,
            classifier.decision_weights,
        )

    return unless_finished(settings, out, inputs, write)
