"""A linear head on fixed features, with its penalty chosen by cross-validation."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gda_lightning.classifier.frozen.logistic import Axes, Fits, principal_axes, solve
from gda_lightning.errors import InputError

PENALTIES = tuple(10 ** (-half_decades / 2) for half_decades in range(2, 17))
UNVALIDATED_PENALTY = 1e-3  # It is used if no image can be held out.
FOLDS = 5
# If images times classes exceeds this, one fold is enough to choose the penalty.
ONE_FOLD_ABOVE = 200_000
# The search stops once the validation loss is this many times its lowest.
STOPPING_RATIO = 1.01
SEARCH_TOLERANCE = 1e-3
FINAL_TOLERANCE = 1e-5
# Standard deviations are raised to this fraction of the median, so as not to amplify noise.
MIN_RELATIVE_STD = 0.1
ABSENT_LOGIT = -30.0  # A class with no training image gets this logit.


@dataclass(frozen=True)
class CrossValidation:
    """The out-of-fold scores of heads fitted to real images alone, weighted as in the fit.

    `logits` (N, classes) are out of fold. A row is NaN if its image was not held out, or if no
    other image of its class was left to learn from.
    """

    log_loss: float
    accuracy: float
    logits: Tensor


@dataclass(frozen=True)
class Head:
    """The logits are `weight` @ ((features - `centre`) * `scale`) + `bias`."""

    centre: Tensor
    scale: Tensor
    weight: Tensor
    bias: Tensor
    penalty: float
    validation: CrossValidation | None

    def logits(self, features: Tensor) -> Tensor:
        return F.linear((features - self.centre) * self.scale, self.weight, self.bias)


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def fit_head(
    features: Tensor,
    labels: np.ndarray | Tensor,
    classes: int,
    *,
    synthetic: tuple[Tensor, np.ndarray | Tensor] | None = None,
    real_share: float | None = None,
    balanced: bool = False,
    groups: np.ndarray | None = None,
    penalty: float | None = None,
    blocks: Sequence[int] | None = None,
    seed: int = 0,
) -> Head:
    """Minimise the weighted mean log loss + penalty / 2 |weight|^2, on the CPU.

    Synthetic images come from a generator that saw every fold, so they have no say in the
    penalty, nor in the scaling, which gives the real features a mean squared norm of 1.

    Args:
        features: (N, D) features of the real training images.
        synthetic: The synthetic images' features and labels.
        real_share: The real images' fraction of the total weight. With None, all count alike.
        balanced: Give every class the same total weight.
        groups: (N,). Images of one group stay in one fold.
        penalty: The L2 penalty. Giving it skips the cross-validation.
        blocks: The widths of consecutive blocks of features. Each gets the same norm.
    """
    sets = [(features, labels), *([synthetic] if synthetic and len(synthetic[1]) else [])]
    all_labels = torch.cat([torch.as_tensor(y, dtype=torch.int64, device="cpu") for _, y in sets])
    _check(sets, all_labels, classes, real_share, penalty)
    present, all_labels = all_labels.unique(return_inverse=True)
    count = len(features)
    centre, scale = _scaling(features.cpu().float(), blocks or [features.shape[1]])

    def axes_of(parts: list[Tensor]) -> Axes:
        return principal_axes(torch.cat([x.cpu().float() for x in parts]).sub_(centre).mul_(scale))

    def among_all_classes(rows: Tensor, absent: float) -> Tensor:
        return torch.full((classes, *rows.shape[1:]), absent).index_copy(0, present, rows)

    axes, validation = None, None
    if penalty is None:
        axes = axes_of([features])
        penalty, validation = _search_penalty(axes, all_labels[:count], balanced, groups, seed)
    if validation:
        seen = present[all_labels[:count].unique()]
        logits = torch.full((count, classes), ABSENT_LOGIT).index_copy(1, seen, validation.logits)
        logits[validation.logits[:, 0].isnan()] = torch.nan
        validation = CrossValidation(validation.log_loss, validation.accuracy, logits)
    if axes is None or len(sets) > 1:
        axes = axes_of([x for x, _ in sets])
    weights = _sample_weights(
        all_labels, torch.arange(len(all_labels)) < count, real_share, balanced
    )
    start = Fits.zeros(1, len(present), axes)
    fit = solve(axes, all_labels, weights[None], penalty, start, FINAL_TOLERANCE)
    weight = among_all_classes(fit.weight[0] @ axes.directions.T, 0.0)
    bias = among_all_classes(fit.bias[0], ABSENT_LOGIT)
    return Head(centre, scale, weight, bias, penalty, validation)


def _check(
    sets: list[tuple[Tensor, np.ndarray | Tensor]],
    labels: Tensor,
    classes: int,
    real_share: float | None,
    penalty: float | None,
) -> None:
    for features, its_labels in sets:
        if not 0 < len(features) == len(its_labels):
            raise InputError(
                f"a head needs images with one label each; got {len(features):,} images and "
                f"{len(its_labels):,} labels."
            )
        if not features.sum().isfinite():
            raise InputError("the features hold NaN or infinity. Check the backbone's weights.")
    if labels.min() < 0 or labels.max() >= classes:
        raise InputError(
            f"labels must be 0 to {classes - 1}; got {labels.min()} to {labels.max()}."
        )
    if real_share is not None and not 0 <= real_share <= 1:
        raise InputError(f"the real images' share must be 0 to 1; got {real_share}.")
    if penalty is not None and not 0 < penalty < np.inf:
        raise InputError(f"the penalty must be above 0; got {penalty}.")


def _scaling(features: Tensor, blocks: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return the centre and scale that standardise the features, block by block."""
    stds, centre = torch.std_mean(features, 0, correction=0)
    scales = []
    for std in stds.split(list(blocks)):
        if not std.any():
            scales.append(torch.zeros_like(std))
            continue
        scale = 1 / std.clamp(min=MIN_RELATIVE_STD * std[std > 0].median())
        scales.append(scale / ((scale * std).norm() * len(blocks) ** 0.5))
    return centre, torch.cat(scales)


def _sample_weights(
    labels: Tensor, real: Tensor, real_share: float | None, balanced: bool
) -> Tensor:
    """Return weights that sum to 1. If `balanced`, `real_share` holds within each class."""
    strata = labels if balanced else torch.zeros_like(labels)
    weights = torch.ones(len(labels))
    if real_share is not None and not real.all():
        subsets = 2 * strata + real
        weights = torch.where(real, real_share, 1 - real_share) / subsets.bincount()[subsets]
    weights = weights / strata.bincount(weights)[strata].clamp(min=1e-30)
    return weights / weights.sum()


def _held_out(labels: Tensor, groups: np.ndarray | None, seed: int) -> Tensor:
    """Return (folds, N) masks of validation images. There are none if none can be held out."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    folds = min(FOLDS, int(labels.bincount().max()))
    if groups is not None:
        groups = np.unique(groups, return_inverse=True)[1]
        folds = min(folds, int(groups.max()) + 1)
    if folds < 2:
        return torch.zeros(0, len(labels), dtype=torch.bool)
    splitter = StratifiedKFold if groups is None else StratifiedGroupKFold
    state = np.random.RandomState(np.random.MT19937(seed))
    masks = torch.zeros(folds, len(labels), dtype=torch.bool)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
        splits = splitter(folds, shuffle=True, random_state=state).split(labels, labels, groups)
        for mask, (_, rows) in zip(masks, splits, strict=True):
            mask[rows] = True
    masks = masks[masks.any(1) & ~masks.all(1)]
    return masks[:1] if len(labels) * (labels.max() + 1) > ONE_FOLD_ABOVE else masks


def _search_penalty(
    axes: Axes, labels: Tensor, balanced: bool, groups: np.ndarray | None, seed: int
) -> tuple[float, CrossValidation | None]:
    """Find the penalty with the lowest out-of-fold log loss, going from strong to weak."""
    seen, labels = labels.unique(return_inverse=True)

    def weights_among(mask: Tensor) -> Tensor:
        weights = _sample_weights(labels[mask], mask[mask], None, balanced)
        return torch.zeros(len(mask)).masked_scatter(mask, weights)

    held_out = _held_out(labels, groups, seed)
    fold_of = torch.full_like(labels, -1)
    for fold, mask in enumerate(held_out):
        fold_of[mask & torch.isin(labels, labels[~mask])] = fold
    scored = fold_of >= 0
    if not scored.any():
        return UNVALIDATED_PENALTY, None
    training = torch.stack([weights_among(~mask) for mask in held_out])
    scoring, targets = weights_among(scored)[scored], labels[scored]
    fits, results = Fits.zeros(len(held_out), len(seen), axes), {}
    for penalty in PENALTIES:
        fits = solve(axes, labels, training, penalty, fits, SEARCH_TOLERANCE)
        logits = fits.logits(axes.points)[fold_of, :, torch.arange(len(labels))]
        logits[~scored] = torch.nan
        loss = float(scoring @ F.cross_entropy(logits[scored], targets, reduction="none"))
        accuracy = float(scoring @ (logits[scored].argmax(1) == targets).float())
        results[penalty] = CrossValidation(loss, accuracy, logits)
        best = min(results, key=lambda tried: results[tried].log_loss)
        if loss > STOPPING_RATIO * results[best].log_loss:
            break
    return best, results[best]
