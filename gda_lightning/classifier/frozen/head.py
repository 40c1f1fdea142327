"""A linear head on the fixed features of real and synthetic images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gda_lightning.classifier.frozen.cross_validation import (
    UNVALIDATED_PENALTY,
    CrossValidation,
    Recipe,
    Validator,
    choose_mixing,
    held_out_masks,
    shifted,
)
from gda_lightning.classifier.frozen.logistic import Axes, Fits, principal_axes, solve
from gda_lightning.classifier.frozen.mixture import Mixture, Samples
from gda_lightning.errors import InputError

FINAL_TOLERANCE = 1e-5
# If images times classes exceeds this, one fold is enough to choose the penalty.
ONE_FOLD_ABOVE = 200_000
MIN_SCORED = 0.75  # A comparison with real images alone needs folds that can score this fraction.
# Standard deviations are raised to this fraction of the median, so as not to amplify noise.
MIN_RELATIVE_STD = 0.1
ABSENT_LOGIT = -30.0  # A class with no training image gets this logit.


@dataclass(frozen=True)
class Head:
    """The logits are `weight` @ ((features - `centre`) * `scale`) + `bias`.

    Attributes:
        class_totals: Each class's total weight in the loss.
    """

    centre: Tensor
    scale: Tensor
    weight: Tensor
    bias: Tensor
    recipe: Recipe
    class_totals: Tensor
    validation: CrossValidation | None

    def logits(self, features: Tensor) -> Tensor:
        return F.linear((features - self.centre) * self.scale, self.weight, self.bias)


@dataclass(frozen=True)
class _Problem:
    """Standardised features on their principal axes.

    Attributes:
        present: The given label of each of the mixture's classes.
    """

    mixture: Mixture
    present: Tensor
    centre: Tensor
    scale: Tensor
    axes: Axes

    @classmethod
    def of(
        cls,
        sets: tuple[Samples, Samples, Samples],
        scaled_by: Tensor,
        blocks: Sequence[int],
        balanced: bool,
    ) -> "_Problem":
        centre, scale = standardisation(scaled_by, blocks)
        axes = principal_axes(torch.cat([x.features for x in sets]).sub_(centre).mul_(scale))
        present = torch.cat([torch.as_tensor(x.labels) for x in sets]).unique()
        return cls(Mixture.of(*sets, balanced), present, centre, scale, axes)

    def head(self, classes: int, recipe: Recipe, validation: CrossValidation | None) -> Head:
        def among_all_classes(rows: Tensor, absent: float) -> Tensor:
            return torch.full((classes, *rows.shape[1:]), absent).index_copy(0, self.present, rows)

        mixture, axes = self.mixture, shifted(self.axes, self.mixture, recipe.shift)
        weights, start = mixture.weights(recipe.real_fraction), Fits.zeros(1, mixture.classes, axes)
        fit = solve(axes, mixture.labels, weights[None], recipe.penalty, start, FINAL_TOLERANCE)
        bias = fit.bias[0]
        if validation:
            bias = bias + validation.boost * ~mixture.is_in_pool
            logits = among_all_classes(validation.logits.T, ABSENT_LOGIT).T
            validation = replace(validation, logits=logits)
        return Head(
            self.centre,
            self.scale,
            among_all_classes(fit.weight[0] @ axes.directions.T, 0.0),
            among_all_classes(bias, ABSENT_LOGIT),
            recipe,
            among_all_classes(mixture.labels.bincount(weights), 0.0),
            validation,
        )


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def fit_head(
    features: Tensor,
    labels: np.ndarray | Tensor,
    classes: int,
    *,
    views: Samples | None = None,
    synthetic: Samples | None = None,
    real_fraction: float | None = None,
    balanced: bool = False,
    groups: np.ndarray | None = None,
    penalty: float | None = None,
    blocks: Sequence[int] | None = None,
    seed: int = 0,
    every_fold: bool = False,
) -> Head:
    """Minimise the weighted mean log loss + penalty / 2 |weight|^2, on the CPU.

    Args:
        features: (N, D) features of the real training images.
        views: Augmented views of them, which count as real.
        synthetic: Samples without `parents` come from a generator that saw every fold, so they
            have no say in the penalty or the scaling.
        real_fraction: The real images' fraction of the loss. With None, cross-validation chooses
            it for samples with `parents`, and other samples count as much as real images do.
        balanced: Give every class the same total weight.
        groups: (N,). Images of one group stay in one fold.
        penalty: The L2 penalty. With None, cross-validation chooses it.
        blocks: The widths of consecutive blocks of features. Each gets the same norm.
        every_fold: Hold every image out once, even in a large set or at a given penalty.
    """
    real = _checked(Samples(features, labels), classes)
    if not len(labels):
        raise InputError("a head needs at least one real image.")
    if real_fraction is not None and not 0 <= real_fraction <= 1:
        raise InputError(f"the real images' fraction must be 0 to 1; got {real_fraction}.")
    if penalty is not None and not 0 < penalty < np.inf:
        raise InputError(f"the penalty must be above 0; got {penalty}.")
    nothing = Samples(real.features[:0], real.labels[:0])
    views, synthetic = (_checked(x or nothing, classes) for x in (views, synthetic))
    blocks = blocks or [features.shape[1]]
    is_traced = bool(len(synthetic.labels)) and synthetic.parents is not None

    alone = _Problem.of((real, views, nothing), real.features, blocks, balanced)
    folds = held_out_masks(torch.as_tensor(real.labels), groups, seed)
    held_out = folds[:1] if len(labels) * len(alone.present) > ONE_FOLD_ABOVE else folds
    validator = Validator(alone.axes, alone.mixture, held_out)
    recipe, validation = Recipe(penalty or UNVALIDATED_PENALTY), None
    if validator.scored.any() and (is_traced or every_fold or not penalty):
        recipe = recipe if penalty else validator.best_penalty()
        if every_fold and len(held_out) < len(folds) and not is_traced:
            validator = Validator(alone.axes, alone.mixture, folds)
        validation = validator.result(recipe)
    if not len(synthetic.labels):
        return alone.head(classes, recipe, validation)
    if not is_traced:
        mixed = _Problem.of((real, views, synthetic), real.features, blocks, balanced)
        return mixed.head(classes, recipe._replace(real_fraction=real_fraction), validation)

    both = torch.cat([real.features, synthetic.features])
    mixed = _Problem.of((real, views, synthetic), both, blocks, balanced)
    to_beat, scored = validation, validator.scored
    is_comparable = scored.float().mean() >= MIN_SCORED or not mixed.mixture.is_in_pool.all()
    if not (validation and is_comparable):
        # With about one image a class, the samples alone learn, and all real images judge them.
        to_beat, held_out = None, torch.ones(1, len(labels), dtype=torch.bool)
    validator = Validator(mixed.axes, mixed.mixture, held_out, scored if to_beat else None)
    if chosen := choose_mixing(validator, to_beat, penalty, real_fraction):
        return mixed.head(classes, chosen, validator.results.get(chosen))
    return alone.head(classes, recipe._replace(real_fraction=1.0), validation)


def _checked(samples: Samples, classes: int) -> Samples:
    """Return the samples on the CPU, with float features and labels in a tensor."""
    features, labels = samples.features, torch.as_tensor(samples.labels, dtype=torch.int64).cpu()
    if len(features) != len(labels):
        raise InputError(
            f"a head needs images with one label each; got {len(features):,} images and "
            f"{len(labels):,} labels."
        )
    if not features.sum().isfinite():
        raise InputError("the features hold NaN or infinity. Check the backbone's weights.")
    if ((labels < 0) | (labels >= classes)).any():
        raise InputError(
            f"labels must be 0 to {classes - 1}; got {labels.min()} to {labels.max()}."
        )
    return Samples(features.cpu().float(), labels, samples.parents)


def standardisation(features: Tensor, blocks: Sequence[int]) -> tuple[Tensor, Tensor]:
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
