"""Scores a fitted classifier on the held-out images, calibrates it, and stores predictions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gda_lightning.callbacks.logits import Logits
from gda_lightning.classifier import Classifier
from gda_lightning.classifier.learner import Fitted
from gda_lightning.data.groups import group_numbers
from gda_lightning.datamodules import GDADataModule
from gda_lightning.engine.trainers import resolve_precision
from gda_lightning.metrics.calibration import (
    Calibration,
    fit_calibration,
    frequency_ratios,
    weight_correction,
)
from gda_lightning.metrics.operating import Alarms
from gda_lightning.metrics.scores import Scores, no_skill_warning, score
from gda_lightning.report.operating_figure import draw_trade_off
from gda_lightning.run.operating import OperatingPoint, negative_label, operating_point
from gda_lightning.run.run import Run
from gda_lightning.store.files import FORMAT, atomic
from gda_lightning.store.results import ANSWERS
from gda_lightning.theory import Evidence


@dataclass(frozen=True)
class Evaluation:
    """The held-out scores, and the `Calibration` that was fitted on the validation images.

    The scores are those of the likeliest class, whatever the operating point.
    """

    metric: str
    temperature: float
    decision_weights: tuple[float, ...] | None
    weight_correction: float | None
    validation: Scores
    test: Scores
    operating: OperatingPoint | None


@dataclass(frozen=True)
class Answers:
    """The calibration, and by split the (N, classes) probabilities and (N,) predicted labels."""

    calibration: Calibration
    probabilities: dict[str, np.ndarray]
    predicted: dict[str, np.ndarray]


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


def _store(run: Run, answers: Answers) -> None:
    data = run.data
    arrays: dict[str, Any] = {"format": np.array(FORMAT), "classes": np.array(data.classes)}
    for name, given in answers.probabilities.items():
        images = data.splits[name]
        arrays |= {f"{name}_labels": images.labels, f"{name}_answers": answers.predicted[name]}
        arrays[f"{name}_probabilities"] = given.astype(np.float32)
        texts = {f"{name}_files": images.names, f"{name}_groups": images.groups}
        arrays |= {key: x.astype(str) for key, x in texts.items() if x is not None}
    with atomic(run.out / ANSWERS) as temporary:
        np.savez_compressed(temporary, **arrays)


def _operating_point(
    run: Run, fitted: Fitted, answers: Answers, evidence: Evidence
) -> OperatingPoint:
    """Choose it on the validation images, and on the training images if they were out of fold."""
    data, operating = run.data, run.settings.operating
    negative = negative_label(operating, data.classes)
    probabilities, labels = answers.probabilities["validation"], data.validation.labels
    groups, sources = group_numbers(data.validation), ["validation"] * bool(len(labels))
    label = evidence.label
    if fitted.out_of_fold is not None:
        rows = np.flatnonzero(~np.isnan(fitted.out_of_fold).any(1))
        out_of_fold = answers.calibration.probabilities(fitted.out_of_fold[rows])
        probabilities = np.concatenate([probabilities, out_of_fold])
        labels = np.concatenate([labels, data.train.labels[rows]])
        groups = np.concatenate([groups, len(groups) + group_numbers(data.train)[rows]])
        # The folds' heads are not the stored one, and the same folds chose its penalty.
        sources, label = [*sources, "cross-validated"], "estimate"
    held_out, chosen_on = Alarms.of(probabilities, labels, groups, negative), " and ".join(sources)
    test = Alarms.of(answers.probabilities["test"], data.test.labels, data.test.groups, negative)
    point = operating_point(operating, data.classes[negative], held_out, chosen_on, test, label)
    if run.ranks.leads and not run.settings.brief:
        sets = {"test images": test, f"{chosen_on} images": held_out}
        draw_trade_off(sets, point.threshold, point.recall, run.out / "operating.png")
        run.log_picture("operating")
    return point


def evaluate(
    run: Run, fitted: Fitted, mixed: GDADataModule, evidence: Evidence
) -> tuple[Evaluation, Answers]:
    data, logits = run.data, _logits(run, fitted.classifier, mixed)
    ratios = frequency_ratios(fitted.class_totals, data.class_counts)
    calibration = fit_calibration(
        logits["validation"],
        data.validation.labels,
        ratios,
        run.settings.temperature,
        run.settings.weight_correction,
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
    answers, point = Answers(calibration, probabilities, predicted), None
    if run.settings.operating.negative:
        point = _operating_point(run, fitted, answers, evidence)
        rule = data.classes.index(point.negative), point.threshold
        answers = replace(answers, calibration=replace(calibration, operating=rule))
    if run.ranks.leads:
        _store(run, answers)
    weights = calibration.decision_weights
    temperature, exponent = calibration.temperature, weight_correction(calibration, ratios)
    return Evaluation(metric, temperature, weights, exponent, **scores, operating=point), answers
