"""Scores a fitted classifier on the held-out images, calibrates it, and stores predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gda_lightning.callbacks.logits import Logits
from gda_lightning.classifier import Classifier
from gda_lightning.classifier.learner import Fitted
from gda_lightning.datamodules import GDADataModule
from gda_lightning.engine.trainers import resolve_precision
from gda_lightning.metrics.calibration import fit_calibration, frequency_ratios
from gda_lightning.metrics.scores import Scores, no_skill_warning, score
from gda_lightning.report.confusion_figure import draw_confusion
from gda_lightning.report.mistakes import draw_mistakes
from gda_lightning.run.run import Run
from gda_lightning.store.files import FORMAT, atomic
from gda_lightning.store.results import ANSWERS


@dataclass(frozen=True)
class Evaluation:
    """The held-out scores, and the `Calibration` that was fitted on the validation images."""

    metric: str
    temperature: float
    decision_weights: tuple[float, ...] | None
    validation: Scores
    test: Scores


def _logits(run: Run, classifier: Classifier, mixed: GDADataModule) -> dict[str, np.ndarray]:
    # Under auto a CPU scores in float32, and so predicts as the stored classifier will.
    precision, kept, found = resolve_precision(run.settings.trainer), Logits(), {}
    trainer = run.ranks.trainer(limit_val_batches=1.0, callbacks=[kept], precision=precision)
    for name, loop in (("validation", trainer.validate), ("test", trainer.test)):
        found[name] = np.empty((0, len(run.data.classes)), np.float32)
        if len(images := run.data.splits[name]):
            loop(classifier, datamodule=mixed, verbose=False)
            found[name] = kept.collect(mixed.evaluation_batches(images))
    return found


def _store(
    run: Run, probabilities: dict[str, np.ndarray], predicted: dict[str, np.ndarray], test: Scores
) -> None:
    data = run.data
    arrays: dict[str, Any] = {"format": np.array(FORMAT), "classes": np.array(data.classes)}
    for name, given in probabilities.items():
        images = data.splits[name]
        arrays |= {f"{name}_labels": images.labels, f"{name}_answers": predicted[name]}
        arrays[f"{name}_probabilities"] = given.astype(np.float32)
        texts = {f"{name}_files": images.names, f"{name}_groups": images.groups}
        arrays |= {key: x.astype(str) for key, x in texts.items() if x is not None}
    with atomic(run.out / ANSWERS) as temporary:
        np.savez_compressed(temporary, **arrays)
    if run.settings.brief:
        return
    draw_confusion(test, data.classes, run.out / "confusion.png")
    # People mend their data by this picture, so it shows test images only if there are no others.
    shown, files = data.heldout_split, None if data.heldout.names is None else [*data.heldout.names]
    draw_mistakes(
        data.heldout,
        probabilities[shown],
        data.classes,
        run.out / "mistakes.png",
        files,
        shown,
        predicted[shown],
    )
    for name in ("confusion", "mistakes"):
        run.log_picture(name)


def evaluate(run: Run, fitted: Fitted, mixed: GDADataModule) -> Evaluation:
    data, logits = run.data, _logits(run, fitted.classifier, mixed)
    ratios = frequency_ratios(fitted.class_totals, data.class_counts)
    calibration = fit_calibration(
        logits["validation"], data.validation.labels, ratios, run.settings.temperature
    )
    probabilities = {name: calibration.probabilities(x) for name, x in logits.items()}
    predicted = {name: x.argmax(1) for name, x in logits.items()}
    scores = {name: Scores.of_no_images() for name in logits}
    for name in logits:
        if len(images := data.splits[name]):
            scores[name] = score(probabilities[name], images.labels, images.groups, predicted[name])
    metric = run.plan.metric
    warnings = (no_skill_warning(x, data.classes, metric) for x in reversed(scores.values()) if x.n)
    if warning := next(filter(None, warnings), None):
        run.warn("no_skill", warning)
    if run.ranks.leads:
        _store(run, probabilities, predicted, scores["test"])
    return Evaluation(metric, calibration.temperature, calibration.decision_weights, **scores)
