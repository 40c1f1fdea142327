"""Chooses a head's penalty, and the synthetic images' weight and shift, on held-out real images."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from torch import Tensor

from gda_lightning.classifier.frozen.logistic import Axes, Fits, solve
from gda_lightning.classifier.frozen.mixture import Mixture

PENALTIES = tuple(10 ** (-half_decades / 2) for half_decades in range(2, 17))
UNVALIDATED_PENALTY = 1e-3  # It is used if no image can be held out.
REAL_FRACTIONS = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9)
SHIFTS = (0.0, 1.0)
USUAL_POOL_WORTH = 100  # The search starts where a pool counts as much as so many real images.
FOLDS = 5
# The search stops once the validation loss is this many times its lowest.
STOPPING_RATIO = 1.01
SEARCH_TOLERANCE = 1e-3
# A head fitted to the samples alone has to beat guessing by this many standard errors.
REQUIRED_LEAD_OVER_CHANCE = 2.0
REQUIRED_LEAD_OVER_CHANCE_IF_SOLE_TEST = 3.0  # No real-only head then guards against a lucky pool.
# Where that says little or nothing, the mixture has to lower the log loss by this many.
REQUIRED_LEAD_IF_UNPROVEN = 1.0
MAX_BOOST = 30.0


class Recipe(NamedTuple):
    """A head's hyperparameters.

    Attributes:
        real_fraction: The real images' fraction of the loss. With None, all images count alike.
        shift: How far the synthetic features' mean moves to the real ones', from 0 to 1.
    """

    penalty: float
    real_fraction: float | None = None
    shift: float = 0.0


@dataclass(frozen=True)
class CrossValidation:
    """A recipe's out-of-fold scores on the real images, whose classes are weighted as in the fit.

    Attributes:
        logits: (N, classes). A row is NaN if its image was not held out, or if no other image of
            its class was left to learn from.
        losses: (N,) each image's log loss.
        weights: (N,) each image's weight in the scores. They sum to 1.
        boost: What was added to the logits of the classes that the pool lacks.
    """

    log_loss: float
    accuracy: float
    logits: Tensor
    losses: Tensor
    weights: Tensor
    boost: float = 0.0


def held_out_masks(labels: Tensor, groups: np.ndarray | None, seed: int) -> Tensor:
    """Return (folds, N) masks of validation images. There are none if none can be held out."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    labels = labels.unique(return_inverse=True)[1]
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
    return masks[masks.any(1) & ~masks.all(1)]


def shifted(axes: Axes, mixture: Mixture, shift: float) -> Axes:
    if not shift:
        return axes
    offset = shift * mixture.real_minus_synthetic(axes.points)
    return replace(axes, points=axes.points + mixture.is_synthetic[:, None] * offset)


class Validator:
    """Scores recipes out of fold. A fold does without whatever was made from its held-out images.

    Args:
        held_out: (folds, real images) masks.
        scored: Marks the real images to score, by default all whose class is left to learn from.
    """

    def __init__(
        self, axes: Axes, mixture: Mixture, held_out: Tensor, scored: Tensor | None = None
    ) -> None:
        self.axes, self.mixture = axes, mixture
        self.usable = [mixture.usable_without(mask) for mask in held_out]
        self.real = mixture.first(held_out.shape[1])
        self.fold_of = torch.full_like(self.real.labels, -1)
        for fold, (mask, usable) in enumerate(zip(held_out, self.usable, strict=True)):
            self.fold_of[mask & torch.isin(self.real.labels, mixture.labels[usable])] = fold
        self.scored = self.fold_of >= 0 if scored is None else scored
        self.results: dict[Recipe, CrossValidation] = {}
        self._fits = Fits.zeros(len(held_out), mixture.classes, axes)

    def _logits(self, recipe: Recipe) -> Tensor:
        axes, rows = shifted(self.axes, self.mixture, recipe.shift), torch.arange(len(self.fold_of))
        weights = [self.mixture.weights(recipe.real_fraction, usable) for usable in self.usable]
        problem = axes, self.mixture.labels, torch.stack(weights), recipe.penalty
        self._fits = solve(*problem, self._fits, SEARCH_TOLERANCE)
        return self._fits.logits(axes.points[rows])[self.fold_of, :, rows]

    def scores(self, logits: Tensor) -> CrossValidation:
        labels, weights = self.real.labels, self.real.weights(None, self.scored)
        losses = F.cross_entropy(logits, labels, reduction="none")
        accuracy = float(weights @ (logits.argmax(1) == labels).float())
        logits = logits.where(self.scored[:, None], torch.nan)
        return CrossValidation(float(weights @ losses), accuracy, logits, losses, weights)

    def result(self, recipe: Recipe) -> CrossValidation:
        """Score a recipe. The classes that a pool lacks get a boost, or it would crowd them out."""
        if recipe not in self.results:
            logits, boost, is_lacking = self._logits(recipe), 0.0, ~self.mixture.is_in_pool
            if is_lacking.any() and not is_lacking.all():
                boost = minimize_scalar(
                    lambda x: self.scores(logits + x * is_lacking).log_loss, bounds=(0, MAX_BOOST)
                ).x
            self.results[recipe] = replace(self.scores(logits + boost * is_lacking), boost=boost)
        return self.results[recipe]

    def log_loss(self, recipe: Recipe) -> float:
        return self.result(recipe).log_loss

    def samples_beat_guessing(self, recipe: Recipe, standard_errors: float) -> bool | None:
        """Tell whether a head fitted to the samples alone recognises the real images' classes.

        Without this test, noise could pass for useful by making the head less confident. It
        returns None for a pool of one class, which has nothing to tell apart.
        """
        in_pool, labels = self.mixture.is_in_pool, self.real.labels
        judged = (self.fold_of >= 0) & in_pool[labels]
        if len(labels[judged].unique()) < 2:
            return None
        logits = self._logits(recipe._replace(real_fraction=0.0)).where(in_pool, -torch.inf)
        weights = replace(self.real, balanced=True).weights(None, judged)
        chance, is_right = 1 / len(labels[judged].unique()), logits.argmax(1) == labels
        standard_error = math.sqrt(chance * (1 - chance)) * weights.norm()
        lead = weights @ is_right.float() - chance
        return bool(is_right[judged].all() or lead >= standard_errors * standard_error)

    def best_penalty(self) -> Recipe:
        """Find the penalty with the lowest log loss, going from strong to weak."""
        for penalty in PENALTIES:
            loss = self.log_loss(Recipe(penalty))
            best = min(self.results, key=self.log_loss)
            if loss > STOPPING_RATIO * self.log_loss(best):
                break
        return best

    def best_near(self, start: Recipe, grids: dict[str, tuple[float, ...]]) -> Recipe:
        """Step along each hyperparameter's grid in turn, for as long as the log loss falls."""
        best, before = start, None
        while best != before:
            before = best
            for name, grid in grids.items():
                for step in (1, -1):
                    while 0 <= (index := grid.index(getattr(best, name)) + step) < len(grid):
                        neighbour = best._replace(**{name: grid[index]})
                        if self.log_loss(best) <= self.log_loss(neighbour):
                            break
                        best = neighbour
        return best


def _usual_real_fraction(real_images: int) -> float:
    usual = min(0.5, real_images / (real_images + USUAL_POOL_WORTH))
    return min(REAL_FRACTIONS, key=lambda fraction: abs(math.log(fraction / usual)))


def _is_better(found: CrossValidation, other: CrossValidation, standard_errors: float) -> bool:
    lead = other.log_loss - found.log_loss
    standard_error = (found.weights * (other.losses - found.losses - lead)).norm()
    return bool(lead > standard_errors * standard_error)


def choose_mixing(
    validator: Validator,
    real_only: CrossValidation | None,
    penalty: float | None,
    real_fraction: float | None,
) -> Recipe | None:
    """Choose what is not given. Return None if the synthetic images should get no weight.

    Args:
        real_only: The scores to beat. Without them no fold has a real image to learn from.
    """
    grids: dict[str, tuple[float, ...]] = {} if penalty else {"penalty": PENALTIES}
    start = Recipe(penalty or UNVALIDATED_PENALTY, real_fraction)
    if real_fraction is not None:
        return validator.best_near(start, grids) if real_only else start
    start = Recipe(start.penalty, _usual_real_fraction(len(validator.fold_of)), shift=1.0)
    if real_only:
        grids["real_fraction"] = REAL_FRACTIONS
    elif not validator.scored.all():  # Nothing could show the harm to a class that the pool lacks.
        return None
    required = REQUIRED_LEAD_OVER_CHANCE if real_only else REQUIRED_LEAD_OVER_CHANCE_IF_SOLE_TEST
    if (beat_guessing := validator.samples_beat_guessing(start, required)) is False:
        return None
    best = validator.best_near(start, grids | {"shift": SHIFTS})
    guessing = validator.scores(torch.zeros(len(validator.fold_of), validator.mixture.classes))
    lead = 0 if beat_guessing and real_only else REQUIRED_LEAD_IF_UNPROVEN
    return best if _is_better(validator.result(best), real_only or guessing, lead) else None
