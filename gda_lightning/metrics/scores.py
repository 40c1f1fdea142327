"""Classification metrics with their intervals, and the weights that even out class imbalance."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gda_lightning.errors import InputError, RunError, unknown_choice

UNEVEN_RATIO = 1.5  # The largest class may be this many times the size of the smallest.
CLASSES_PER_CHUNK = 128
INTERVAL_TAIL = 0.025  # This gives 95% intervals.


@dataclass(frozen=True)
class Predictions:
    """A classifier's (N, classes) probabilities and (N,) predictions, and the true labels."""

    probabilities: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray

    @cached_property
    def counts(self) -> np.ndarray:
        """Each class's true positives, false positives and support, as (3, classes)."""
        import torch
        from torchmetrics.functional.classification import multilabel_stat_scores

        # The multiclass functions would build a confusion matrix of classes² entries.
        predicted, labels = (torch.tensor(x)[:, None] for x in (self.predicted, self.labels))
        pieces = [
            multilabel_stat_scores(
                predicted == chunk, labels == chunk, len(chunk), average=None, validate_args=False
            ).view(-1, 5)
            for chunk in torch.arange(self.probabilities.shape[1]).split(CLASSES_PER_CHUNK)
        ]
        return torch.cat(pieces).numpy().T[[0, 1, 4]]


def _accuracy(predictions: Predictions) -> float:
    true_positives, _, support = predictions.counts
    return float(true_positives.sum() / support.sum())


def _balanced_accuracy(predictions: Predictions) -> float:
    """Return the mean recall of the classes that are present."""
    true_positives, _, support = predictions.counts
    return float(np.mean(true_positives[support > 0] / support[support > 0]))


def _macro_f1(predictions: Predictions) -> float:
    """Return the mean F1 of the classes that are present or predicted."""
    true_positives, false_positives, support = predictions.counts
    totals = true_positives + false_positives + support
    return float(np.mean(2 * true_positives[totals > 0] / totals[totals > 0]))


def _auroc(predictions: Predictions) -> float | None:
    """Return the mean one-against-the-rest AUROC of the present classes, or None for only one."""
    import torch
    from torchmetrics.functional.classification import binary_auroc

    present = np.unique(predictions.labels).tolist()
    if len(present) < 2:
        return None
    labels, probabilities = torch.tensor(predictions.labels), predictions.probabilities
    areas = [
        binary_auroc(torch.tensor(probabilities[:, x]), labels == x, validate_args=False)
        for x in present
    ]
    return float(torch.stack(areas).double().mean())


def _accuracy_influence(predictions: Predictions) -> np.ndarray:
    correct = predictions.predicted == predictions.labels
    return correct - correct.mean()


def _balanced_influence(predictions: Predictions) -> np.ndarray:
    true_positives, _, support = predictions.counts
    labels = predictions.labels
    deviations = (predictions.predicted == labels) - true_positives[labels] / support[labels]
    return deviations / (support[labels] - 1).clip(1) * len(labels) / np.count_nonzero(support)


def _f1_influence(predictions: Predictions) -> np.ndarray:
    true_positives, false_positives, support = predictions.counts
    labels, predicted = predictions.labels, predictions.predicted
    totals = true_positives + false_positives + support
    # One more image or prediction of a class lowers its F1 by this much.
    costs = 2 * true_positives / totals.clip(1) ** 2
    gains = 2 * (predicted == labels) / totals[labels]
    return (gains - costs[labels] - costs[predicted]) * len(labels) / np.count_nonzero(totals)


def _fraction_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the fraction of `others` below each value, with ties counting half."""
    ordered = np.sort(others)
    below = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")
    return below / 2 / len(others)


def _auroc_influence(predictions: Predictions) -> np.ndarray:
    """Return the influence from each image's placement among the other classes (DeLong, 1988)."""
    influence, present = np.zeros(len(predictions.labels)), np.unique(predictions.labels)
    for label in present:
        scores, positive = predictions.probabilities[:, label], predictions.labels == label
        for members, sign in ((positive, 1), (~positive, -1)):
            placements = _fraction_below(scores[members], scores[~members])
            deviations = sign * (placements - placements.mean())
            influence[members] += deviations / members.mean() / len(present)
    return influence


@dataclass(frozen=True)
class Metric:
    """A metric in 0..1, of which more is better.

    Attributes:
        title: Its name in messages.
        compute: Gives its value, or None where the labels leave it undefined.
        influence: Gives how far each of the N images moves it, times N. Intervals rest on this.
    """

    title: str
    compute: Callable[[Predictions], float | None]
    influence: Callable[[Predictions], np.ndarray]


METRICS = {
    "accuracy": Metric("accuracy", _accuracy, _accuracy_influence),
    "balanced_accuracy": Metric("balanced accuracy", _balanced_accuracy, _balanced_influence),
    "macro_f1": Metric("macro F1", _macro_f1, _f1_influence),
    "auroc": Metric("AUROC", _auroc, _auroc_influence),
}


@dataclass(frozen=True)
class Scores:
    """Every metric of one classifier on one set of images.

    Attributes:
        n: The number of images.
        metrics: The values, by the names in `METRICS`.
        recall: Each class's recall, or None if it has no image here.
        confusion: The confusion matrix's entries that are not 0, as (true, predicted, count).
        groups: The number of groups, which is `n` for independent images. None is unknown.
        intervals: The 95% confidence interval of each metric that is defined, as (low, high).
    """

    n: int
    metrics: dict[str, float | None]
    recall: list[float | None]
    confusion: list[tuple[int, int, int]]
    groups: int | None = None
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)

    def as_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        return {"n": self.n, **fields.pop("metrics"), **fields}

    @classmethod
    def of_no_images(cls) -> "Scores":
        return cls(0, dict.fromkeys(METRICS), [], [], groups=0)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Scores":
        return cls(
            n=stored["n"],
            metrics={name: stored.get(name) for name in METRICS},
            recall=stored["recall"],
            confusion=[tuple(entry) for entry in stored["confusion"]],
            groups=stored.get("groups"),
            intervals={name: tuple(ends) for name, ends in stored.get("intervals", {}).items()},
        )


def _checked(
    probabilities: np.ndarray, labels: np.ndarray, predicted: np.ndarray | None = None
) -> Predictions:
    if probabilities.ndim != 2 or labels.shape != probabilities.shape[:1] or not len(labels):
        raise InputError(
            "scoring needs (N, classes) probabilities and (N,) labels, with N of 1 or more; "
            f"got {probabilities.shape} and {labels.shape}."
        )
    if labels.min() < 0 or labels.max() >= probabilities.shape[1]:
        raise InputError(
            f"labels must lie in 0..{probabilities.shape[1] - 1}; "
            f"got {labels.min()}..{labels.max()}."
        )
    if not np.isfinite(probabilities.sum()):
        raise RunError("the classifier's outputs are not numbers. Try a lower learning rate.")
    predicted = probabilities.argmax(1) if predicted is None else predicted
    return Predictions(probabilities, labels.astype(np.int64), predicted)


def measure(metric: str, probabilities: np.ndarray, labels: np.ndarray) -> float | None:
    """Compute one metric, by its name."""
    if metric not in METRICS:
        raise unknown_choice("metric", metric, METRICS)
    return METRICS[metric].compute(_checked(probabilities, labels))


def image_scores(
    metric: str, probabilities: np.ndarray, labels: np.ndarray, predicted: np.ndarray | None = None
) -> np.ndarray:
    """Return each image's jackknife pseudo-value.

    Their mean is the metric, and their spread gives its standard error.
    """
    predictions = _checked(probabilities, labels, predicted)
    value = METRICS[metric].compute(predictions)
    if value is None:
        raise InputError(f"metric={metric} is undefined on held-out images of one class.")
    return value + METRICS[metric].influence(predictions)


def score(
    probabilities: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray | None = None,
    predicted: np.ndarray | None = None,
) -> Scores:
    """Compute every metric with its interval, the recalls and the confusion matrix.

    Args:
        probabilities: (N, classes).
        labels: (N,) true labels.
        groups: (N,) ids, such as patients. They widen the intervals, and change no metric.
        predicted: (N,) predicted labels, by default the most probable ones.
    """
    from gda_lightning.metrics.intervals import HeldOut, group_numbers, score_limits

    predictions = _checked(probabilities, labels, predicted)
    if groups is not None and np.shape(groups) != labels.shape:
        raise InputError(f"scoring needs {labels.shape} groups; got {np.shape(groups)}.")
    groups = group_numbers(groups, len(labels))
    values = {name: metric.compute(predictions) for name, metric in METRICS.items()}
    intervals = {}
    for name, value in values.items():
        if value is not None:
            held_out = HeldOut.of(predictions.labels, groups, name)
            pseudo_values = value + METRICS[name].influence(predictions)
            intervals[name] = score_limits(pseudo_values, held_out, INTERVAL_TAIL)
    true_positives, _, support = predictions.counts.tolist()
    recall = [
        x / total if total else None for x, total in zip(true_positives, support, strict=True)
    ]
    pairs = np.column_stack([predictions.labels, predictions.predicted])
    entries = np.column_stack(np.unique(pairs, axis=0, return_counts=True))
    confusion = [tuple(entry) for entry in entries.tolist()]
    return Scores(len(labels), values, recall, confusion, int(groups.max()) + 1, intervals)


def no_skill_warning(scores: Scores, classes: Sequence[str], metric: str) -> str | None:
    """Return a warning if always predicting the most common class would do as well."""
    true, predicted, counts = np.array(scores.confusion).T
    if len(set(true)) < 2:  # No classifier could do better.
        return None
    labels = np.repeat(true, counts)
    majority = int(np.bincount(labels).argmax())
    always = np.broadcast_to(np.arange(len(classes)) == majority, (scores.n, len(classes)))
    value, baseline = scores.metrics[metric], measure(metric, always.astype(np.float16), labels)
    if len(set(predicted)) == 1:
        finding = f"it predicts '{classes[predicted[0]]}' for all {scores.n:,} images"
    elif value is not None and baseline is not None and value <= baseline + 1e-9:
        finding = (
            f"its {METRICS[metric].title} on {scores.n:,} images is {value:.1%}, and always "
            f"predicting '{classes[majority]}' gives {baseline:.1%}"
        )
    else:
        return None
    return (
        f"THIS CLASSIFIER IS NO BETTER THAN ALWAYS PREDICTING THE MOST COMMON CLASS: {finding}. "
        "Do not use it. Check the labels, and that the classes can be told apart at this image "
        "size; then try model=frozen, balance=weights or more steps."
    )


def classes_are_uneven(counts: np.ndarray) -> bool:
    """Tell from each class's number of images whether the classes are imbalanced.

    A difference of one image never counts.
    """
    present = counts[counts > 0]
    return bool(len(present) and present.max() - 1 > UNEVEN_RATIO * present.min())


def usual_metric(counts: np.ndarray) -> str:
    """Name the default metric, which is balanced accuracy for imbalanced classes."""
    return "balanced_accuracy" if classes_are_uneven(counts) else "accuracy"


def class_weights(counts: np.ndarray) -> np.ndarray:
    """Return loss weights that give each present class the same total, and average 1."""
    present = counts > 0
    weights = np.zeros(len(counts), np.float32)
    weights[present] = counts.sum() / (present.sum() * counts[present])
    return weights


def balancing_frequencies(counts: np.ndarray, m_G: int) -> np.ndarray:
    """Return each class's fraction of m_G synthetic images that tops up the rarest classes."""
    present = np.sort(counts[counts > 0])
    # Filling only the k rarest classes gives one level for each k. The lowest is the true one.
    level = np.min((max(m_G, 1) + present.cumsum()) / np.arange(1, len(present) + 1))
    added = np.where(counts > 0, np.maximum(level - counts, 0), 0)
    return added / added.sum()
