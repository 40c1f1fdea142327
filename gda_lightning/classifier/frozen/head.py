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
UNVALIDATED_PENALTY = 1e-3  # where no image can be held out
FOLDS = 5
ONE_FOLD_ABOVE = 200_000  # images times classes
PAST_THE_BEST = 1.01  # The search ends once the loss is this many times its lowest.
SEARCH_TOLERANCE, FINAL_TOLERANCE = 1e-3, 1e-5
LEAST_SPREAD = 0.1  # as a share of the median: a nearly constant feature is not blown up
ABSENT_LOGIT = -30.0


@dataclass(frozen=True)
class CrossValidation:
    """Of heads fitted to real images alone. Images are weighted as they are in the fit.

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
        features: (N, D), of the real training images.
        synthetic: Features and labels.
        real_share: The real images' share of the total weight. With None, all count alike.
        balanced: Give every class the same total weight.
        groups: (N,). Images of one group stay in one fold.
        penalty: Skips the cross-validation.
        blocks: Widths of runs of features. Each gets an equal share of the norm, however wide.
    """
    sets = [(features, labels), *([synthetic] if synthetic and len(synthetic[1]) else [])]
    every_label = torch.cat([torch.as_tensor(y, dtype=torch.int64, device="cpu") for _, y in sets])
    _check(sets, every_label, classes, real_share, penalty)
    present, every_label = every_label.unique(return_inverse=True)
    count = len(features)
    centre, scale = _scaling(features.cpu().float(), blocks or [features.shape[1]])

    def axes_of(parts: list[Tensor]) -> Axes:
        return principal_axes(torch.cat([x.cpu().float() for x in parts]).sub_(centre).mul_(scale))

    def among_all_classes(rows: Tensor, absent: float) -> Tensor:
        return torch.full((classes, *rows.shape[1:]), absent).index_copy(0, present, rows)

    axes, validation = None, None
    if penalty is None:
        axes = axes_of([features])
        penalty, validation = _search(axes, every_label[:count], balanced, groups, seed)
    if validation:
        seen = present[every_label[:count].unique()]
        logits = torch.full((count, classes), ABSENT_LOGIT).index_copy(1, seen, validation.logits)
        logits[validation.logits[:, 0].isnan()] = torch.nan
        validation = CrossValidation(validation.log_loss, validation.accuracy, logits)
    if axes is None or len(sets) > 1:
        axes = axes_of([x for x, _ in sets])
    shares = _shares(every_label, torch.arange(len(every_label)) < count, real_share, balanced)
    start = Fits.zeros(1, len(present), axes)
    fit = solve(axes, every_label, shares[None], penalty, start, FINAL_TOLERANCE)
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
    for features, own_labels in sets:
        if not 0 < len(features) == len(own_labels):
            raise InputError(
                f"a head needs images with one label each; got {len(features):,} images and "
                f"{len(own_labels):,} labels."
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
    spreads, centre = torch.std_mean(features, 0, correction=0)
    scales = []
    for spread in spreads.split(list(blocks)):
        if not spread.any():
            scales.append(torch.zeros_like(spread))
            continue
        scale = 1 / spread.clamp(min=LEAST_SPREAD * spread[spread > 0].median())
        scales.append(scale / ((scale * spread).norm() * len(blocks) ** 0.5))
    return centre, torch.cat(scales)


def _shares(labels: Tensor, real: Tensor, real_share: float | None, balanced: bool) -> Tensor:
    """Each image's weight, in a sum of 1. Balanced, `real_share` holds within each class."""
    strata = labels if balanced else torch.zeros_like(labels)
    shares = torch.ones(len(labels))
    if real_share is not None and not real.all():
        cells = 2 * strata + real
        shares = torch.where(real, real_share, 1 - real_share) / cells.bincount()[cells]
    shares = shares / strata.bincount(shares)[strata].clamp(min=1e-30)
    return shares / shares.sum()


def _held_out(labels: Tensor, groups: np.ndarray | None, seed: int) -> Tensor:
    """(folds, N) masks. There are none if nothing can be held out."""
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


def _search(
    axes: Axes, labels: Tensor, balanced: bool, groups: np.ndarray | None, seed: int
) -> tuple[float, CrossValidation | None]:
    """The penalty with the lowest out-of-fold log loss, from strong to weak."""
    seen, labels = labels.unique(return_inverse=True)

    def shares_among(mask: Tensor) -> Tensor:
        shares = _shares(labels[mask], mask[mask], None, balanced)
        return torch.zeros(len(mask)).masked_scatter(mask, shares)

    held_out = _held_out(labels, groups, seed)
    fold_of = torch.full_like(labels, -1)
    for fold, mask in enumerate(held_out):
        fold_of[mask & torch.isin(labels, labels[~mask])] = fold
    if not (scored := fold_of >= 0).any():
        return UNVALIDATED_PENALTY, None
    training = torch.stack([shares_among(~mask) for mask in held_out])
    scoring, truth = shares_among(scored)[scored], labels[scored]
    fits, results = Fits.zeros(len(held_out), len(seen), axes), {}
    for penalty in PENALTIES:
        fits = solve(axes, labels, training, penalty, fits, SEARCH_TOLERANCE)
        logits = fits.logits(axes.points)[fold_of, :, torch.arange(len(labels))]
        logits[~scored] = torch.nan
        loss = float(scoring @ F.cross_entropy(logits[scored], truth, reduction="none"))
        accuracy = float(scoring @ (logits[scored].argmax(1) == truth).float())
        results[penalty] = CrossValidation(loss, accuracy, logits)
        best = min(results, key=lambda tried: results[tried].log_loss)
        if loss > PAST_THE_BEST * results[best].log_loss:
            break
    return best, results[best]
