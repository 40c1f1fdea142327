"""How good a classifier's answers are, and what to do about uneven classes."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gda_lightning.errors import InputError, RunError, unknown_choice

UNEVEN_RATIO = 1.5  # of the commonest class to the rarest
CLASSES_AT_ONCE = 128


@dataclass(frozen=True)
class Answers:
    """(N, classes) probabilities and (N,) true labels."""

    probabilities: np.ndarray
    labels: np.ndarray

    @cached_property
    def predicted(self) -> np.ndarray:
        return self.probabilities.argmax(1)

    @cached_property
    def counts(self) -> np.ndarray:
        """(3, classes): true positives, false positives and true images of each class."""
        import torch
        from torchmetrics.functional.classification import multilabel_stat_scores

        # The multiclass functions would build a confusion matrix of classes² cells.
        predicted, labels = (torch.tensor(x)[:, None] for x in (self.predicted, self.labels))
        pieces = [
            multilabel_stat_scores(
                predicted == some, labels == some, len(some), average=None, validate_args=False
            ).view(-1, 5)
            for some in torch.arange(self.probabilities.shape[1]).split(CLASSES_AT_ONCE)
        ]
        return torch.cat(pieces).numpy().T[[0, 1, 4]]


def _accuracy(answers: Answers) -> float:
    right, _, present = answers.counts
    return float(right.sum() / present.sum())


def _balanced_accuracy(answers: Answers) -> float:
    """The mean recall of the classes that are present."""
    right, _, present = answers.counts
    return float(np.mean(right[present > 0] / present[present > 0]))


def _macro_f1(answers: Answers) -> float:
    """Over the classes that are present or predicted."""
    right, wrong, present = answers.counts
    totals = right + wrong + present
    return float(np.mean(2 * right[totals > 0] / totals[totals > 0]))


def _auroc(answers: Answers) -> float | None:
    """The mean of each present class against the rest. It needs two classes."""
    import torch
    from torchmetrics.functional.classification import binary_auroc

    if len(present := np.unique(answers.labels)) < 2:
        return None
    labels = torch.tensor(answers.labels)
    areas = [
        binary_auroc(torch.tensor(answers.probabilities[:, x]), labels == x, validate_args=False)
        for x in present.tolist()
    ]
    return float(torch.stack(areas).double().mean())


def _accuracy_influence(answers: Answers) -> np.ndarray:
    return (right := answers.predicted == answers.labels) - right.mean()


def _balanced_influence(answers: Answers) -> np.ndarray:
    (right, _, present), labels = answers.counts, answers.labels
    deviations = (answers.predicted == labels) - right[labels] / present[labels]
    return deviations / (present[labels] - 1).clip(1) * len(labels) / np.count_nonzero(present)


def _f1_influence(answers: Answers) -> np.ndarray:
    (right, wrong, present), labels = answers.counts, answers.labels
    totals = right + wrong + present
    costs = 2 * right / totals.clip(1) ** 2  # To a class's F1, of one more image or answer in it.
    gains = 2 * (answers.predicted == labels) / totals[labels]
    return (
        (gains - costs[labels] - costs[answers.predicted]) * len(labels) / np.count_nonzero(totals)
    )


def _auroc_influence(answers: Answers) -> np.ndarray:
    """From the share of the other side that each image is ranked rightly against (DeLong 1988)."""
    from scipy.stats import rankdata

    found, present = np.zeros(len(answers.labels)), np.unique(answers.labels)
    for label in present if len(present) > 1 else ():
        scores, inside = answers.probabilities[:, label], answers.labels == label
        for side, sign in ((inside, 1), (~inside, -1)):
            beaten = (rankdata(scores)[side] - rankdata(scores[side])) / (~side).sum()
            found[side] += sign * (beaten - beaten.mean()) / side.mean() / len(present)
    return found


@dataclass(frozen=True)
class Metric:
    """A share in 0..1, of which more is better; None where the labels leave it undefined.

    `influence` is how far each of the N images moves it, times N. A study's intervals rest on that.
    """

    title: str
    compute: Callable[[Answers], float | None]
    influence: Callable[[Answers], np.ndarray]


METRICS = {
    "accuracy": Metric("accuracy", _accuracy, _accuracy_influence),
    "balanced_accuracy": Metric("balanced accuracy", _balanced_accuracy, _balanced_influence),
    "macro_f1": Metric("macro F1", _macro_f1, _f1_influence),
    "auroc": Metric("AUROC", _auroc, _auroc_influence),
}


@dataclass(frozen=True)
class Scores:
    """Of `n` images.

    Args:
        metrics: By the names in `METRICS`.
        recall: For each class, or None if it has no image here.
        confusion: The confusion matrix's cells that are not 0, as (true, predicted, count).
    """

    n: int
    metrics: dict[str, float | None]
    recall: list[float | None]
    confusion: list[tuple[int, int, int]]

    def as_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        return {"n": self.n, **fields.pop("metrics"), **fields}

    @classmethod
    def of_no_images(cls) -> "Scores":
        return cls(0, dict.fromkeys(METRICS), [], [])

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Scores":
        metrics = {name: stored.get(name) for name in METRICS}
        return cls(stored["n"], metrics, stored["recall"], [*map(tuple, stored["confusion"])])


def _checked(probabilities: np.ndarray, labels: np.ndarray) -> Answers:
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
        raise RunError("the classifier's answers are not numbers. Try a lower learning rate.")
    return Answers(probabilities, labels.astype(np.int64))


def measure(metric: str, probabilities: np.ndarray, labels: np.ndarray) -> float | None:
    """One metric alone."""
    if metric not in METRICS:
        raise unknown_choice("metric", metric, METRICS)
    return METRICS[metric].compute(_checked(probabilities, labels))


def image_scores(metric: str, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A number for each image, with the metric as their mean and its noise as their spread."""
    answers, entry = _checked(probabilities, labels), METRICS[metric]
    if (value := entry.compute(answers)) is None:
        raise InputError(f"metric={metric} is undefined on held-out images of one class.")
    return value + entry.influence(answers)


def score(probabilities: np.ndarray, labels: np.ndarray) -> Scores:
    answers = _checked(probabilities, labels)
    right, _, present = answers.counts.tolist()
    pairs = np.column_stack([answers.labels, answers.predicted])
    cells = np.column_stack(np.unique(pairs, axis=0, return_counts=True))
    return Scores(
        len(labels),
        {name: metric.compute(answers) for name, metric in METRICS.items()},
        [hits / total if total else None for hits, total in zip(right, present, strict=True)],
        [*map(tuple, cells.tolist())],
    )


def no_skill_warning(scores: Scores, classes: Sequence[str], metric: str) -> str | None:
    """What to tell the user if always answering the commonest class would do as well."""
    true, predicted, counts = np.array(scores.confusion).T
    if len(set(true)) < 2:  # No classifier could do better.
        return None
    labels = np.repeat(true, counts)
    commonest = int(np.bincount(labels).argmax())
    always = np.broadcast_to(np.arange(len(classes)) == commonest, (scores.n, len(classes)))
    ours, constant = scores.metrics[metric], measure(metric, always.astype(np.float16), labels)
    if len(set(predicted)) == 1:
        finding = f"it answers '{classes[predicted[0]]}' for all {scores.n:,} images"
    elif ours is not None and constant is not None and ours <= constant + 1e-9:
        finding = (
            f"its {METRICS[metric].title} on {scores.n:,} images is {ours:.1%}, and always "
            f"answering '{classes[commonest]}' gives {constant:.1%}"
        )
    else:
        return None
    return (
        f"THIS CLASSIFIER IS NO BETTER THAN ALWAYS ANSWERING THE COMMONEST CLASS: {finding}. "
        "Do not use it. Check the labels, and that the classes can be told apart at this image "
        "size; then try model=frozen, balance=weights or more steps."
    )


def classes_are_uneven(counts: np.ndarray) -> bool:
    """From each class's number of images. A difference of one image never counts."""
    present = counts[counts > 0]
    return bool(len(present) and present.max() - 1 > UNEVEN_RATIO * present.min())


def usual_metric(counts: np.ndarray) -> str:
    return "balanced_accuracy" if classes_are_uneven(counts) else "accuracy"


def class_weights(counts: np.ndarray) -> np.ndarray:
    """Loss weights that give each present class the same total, and average 1 over the images."""
    present = counts > 0
    weights = np.zeros(len(counts), np.float32)
    weights[present] = counts.sum() / (present.sum() * counts[present])
    return weights


def balancing_frequencies(counts: np.ndarray, m_G: int) -> np.ndarray:
    """Each class's share of m_G synthetic images that raises the rarest classes to one level."""
    present = np.sort(counts[counts > 0])
    # The level if only the k rarest classes are filled. The true one is the lowest of these.
    level = np.min((max(m_G, 1) + present.cumsum()) / np.arange(1, len(present) + 1))
    added = np.where(counts > 0, np.maximum(level - counts, 0), 0)
    return added / added.sum()
