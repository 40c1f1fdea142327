"""Estimates Theorem 3.1's beta and tau by replacing real training images."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gda_lightning.config.command import folder_name
from gda_lightning.data.images import ImageSet
from gda_lightning.data.splits import Dataset
from gda_lightning.engine.fitting import Session
from gda_lightning.engine.seeding import stream
from gda_lightning.errors import InputError
from gda_lightning.run.plan import learner_for
from gda_lightning.run.run import Run
from gda_lightning.store.files import FORMAT
from gda_lightning.theory import total_variation_from_kl

CHECKPOINTS = Path("checkpoints", "stability")


@dataclass(frozen=True)
class Stability:
    swaps: int
    probes: int
    beta: float
    disagreement: float
    disagreements: list[float]
    seed_disagreement: float
    tau: float | None
    label: str = "estimate"
    format: int = FORMAT


def plan_swaps(data: Dataset, count: int, seed: int) -> list[tuple[int, int]]:
    """Pair training rows with held-out rows of the same class, so that the class counts stay."""
    rng = stream(seed, "swaps")
    replaceable = np.flatnonzero(np.isin(data.train.labels, data.heldout.labels))
    if count > len(replaceable):
        raise InputError(
            f"stability.swaps={count} is more than the training images that a held-out one can "
            f"replace. The nearest valid choice is stability.swaps={len(replaceable)}."
        )
    return [
        (int(row), int(rng.choice(np.flatnonzero(data.heldout.labels == data.train.labels[row]))))
        for row in rng.permutation(replaceable)[:count]
    ]


def _swapped(data: Dataset, row: int, substitute: int) -> Dataset:
    images = np.array(data.train.images)
    images[row] = data.heldout.gather(np.array([substitute])).numpy()[0]
    return replace(
        data, train=ImageSet(images, data.train.labels).named(data.train.names, data.train.groups)
    )


def _mistakes(
    run: Run, data: Dataset, synthetic: ImageSet | None, seed: int, name: str
) -> np.ndarray:
    """Train one classifier, and return which held-out images it gets wrong."""
    learner = learner_for(replace(run.settings, seed=seed), run.plan)
    folder = run.out / CHECKPOINTS / folder_name(name)
    session = Session(run.ranks, folder, seed, run.settings.checkpoint_every)
    fitted = learner.fit(data, learner.mix(data, synthetic), session, name)
    predictions, _ = learner.predict(fitted.classifier, data.heldout, run.ranks.device)
    return predictions != data.heldout.labels


def _generator_stability(fitted: Any, swapped: ImageSet, m_G: int) -> float:
    # With balance=synthetic, the task's own counts are those to sample.
    counts = tuple(np.bincount(swapped.labels, minlength=fitted.task.classes).tolist())
    refitted = fitted.create(replace(fitted.task, class_counts=counts), fitted.settings, {})
    refitted.fit(swapped)
    return total_variation_from_kl(fitted.divergence_from(refitted), m_G).total


def _measure(run: Run, synthetic: ImageSet | None) -> Stability:
    data, settings, source = run.data, run.settings, run.source
    swaps = plan_swaps(data, settings.stability.swaps, settings.seed)
    before = _mistakes(run, data, synthetic, settings.seed, "Stability: no swap")
    changes, taus = [], []
    for number, swap in enumerate(swaps, 1):
        swapped = _swapped(data, *swap)
        after = _mistakes(run, swapped, synthetic, settings.seed, f"Stability: swap {number}")
        changes.append(float((after != before).mean()))
        if source and source.unfitted and settings.generator.has_exact_divergence:
            taus.append(
                _generator_stability(source.origin, _swapped(source.real, *swap).train, settings.mG)
            )
    reseeded = _mistakes(run, data, synthetic, settings.seed + 1, "Stability: another seed")
    return Stability(
        swaps=len(swaps),
        probes=len(before),
        beta=float(max(changes) > 0),  # The largest change of a 0-1 loss is 0 or 1.
        disagreement=float(np.mean(changes)),
        disagreements=changes,
        seed_disagreement=float((reseeded != before).mean()),
        tau=max(taus, default=None),
    )


def measure_stability(run: Run, synthetic: ImageSet | None) -> Stability:
    """Retrain once per swap with the same seed and synthetic images, and store the outcome."""
    with run.timed("stability"):
        file = run.out / "stability.json"
        stored = run.ranks.written_once(file, lambda: _measure(run, synthetic))
    if run.ranks.leads:
        shutil.rmtree(run.out / CHECKPOINTS, ignore_errors=True)
    return Stability(**stored)
