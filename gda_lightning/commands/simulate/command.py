"""Runs `gda simulate`: trials of augmentation on the binary Gaussian mixture, over a grid."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np

from gda_lightning import theory
from gda_lightning.commands.simulate.config import SimulateSettings
from gda_lightning.commands.simulate.figure import draw_simulation
from gda_lightning.engine.console import progress_bar
from gda_lightning.errors import InputError
from gda_lightning.store.files import write_csv
from gda_lightning.store.results import INLINE, Finished, as_json
from gda_lightning.store.run_folder import unless_finished

GAMMAS = (0, 1, 2, 5, 10, 20, 50, 100)
MAX_VALUES = 2 * 10**8  # At most this many float64 values are held in memory at once.


@dataclass(frozen=True)
class Point:
    """One setting of the simulation, and the panel of the figure that shows it."""

    panel: str
    d: int
    m_S: int
    gamma: float

    @property
    def m_G(self) -> int:
        # In floats, 0.29 * 100 would round down to 28.
        return math.floor(Fraction(str(self.gamma)) * self.m_S)


@dataclass(frozen=True)
class Row:
    """One point's mean absolute gap and true risk, with standard errors, and its predictions."""

    point: Point = field(metadata=INLINE)
    m_G: int
    gap: float
    se: float
    risk: float
    risk_se: float
    train: float
    prediction: float
    prediction_label: str
    prediction_vacuous: bool
    authors_curve: float


@dataclass(frozen=True)
class SimulateResults:
    trials: int
    sigma: float
    labels: str
    loss: str
    method: str
    seed: int
    rows: list[Row]


FIGURE_1 = [
    *(Point("m_S", 1, m_S, gamma) for m_S in (20, 50, 100, 200, 500) for gamma in GAMMAS[:-1]),
    *(Point("d", d, 10, gamma) for d in (2, 10, 20, 50, 100) for gamma in GAMMAS[:-1]),
    *(Point("gamma", d, m_S, gamma) for d, m_S in ((1, 40), (50, 10)) for gamma in GAMMAS),
]


def _points(settings: SimulateSettings) -> list[Point]:
    """Return the grid that the settings ask for, or Figure 1's points if they give none."""
    axes: list[Any] = [settings.d, settings.mS, settings.gamma]
    if not any(axes):
        return FIGURE_1
    given = (axis or default for axis, default in zip(axes, ([1], [40], GAMMAS), strict=True))
    grid = product(*(sorted(set(axis)) for axis in given))
    return [Point("grid", d, m_S, int(g) if g == int(g) else g) for d, m_S, g in grid]


def _check_size(point: Point, settings: SimulateSettings) -> None:
    if point.d * settings.trials > MAX_VALUES or point.m_S + point.m_G >= 2**62:
        raise InputError(f"{point} with trials={settings.trials} is too large to hold in memory.")
    if settings.method == "brute_force" and point.d * (point.m_S + point.m_G) > MAX_VALUES / 4:
        raise InputError(
            f"drawing {point.m_S + point.m_G:,} points in {point.d} dimensions for each trial is "
            "too much. Lower gamma, or use loss=nll method=exact, whose cost does not grow."
        )


def measure_point(point: Point, settings: SimulateSettings) -> Row:
    """Run one point's trials."""
    sizes = point.d, point.m_S, point.m_G
    trials = theory.mixture_trials(
        *sizes,
        settings.trials,
        sigma=settings.sigma,
        balanced=settings.labels == "balanced",
        brute_force=settings.method == "brute_force",
        seed=settings.seed,
    )
    train, risk = trials.train, trials.risk
    if settings.loss == "zero_one" and trials.zero_one_train is not None:
        train, risk = trials.zero_one_train, trials.zero_one_risk
    gaps, root_trials = np.abs(risk - train), math.sqrt(settings.trials)
    prediction, plotted = theory.mixture_prediction(*sizes), theory.mixture_plotted_curve(*sizes)
    return Row(
        point,
        point.m_G,
        gap=float(gaps.mean()),
        se=float(gaps.std(ddof=1) / root_trials),
        risk=float(risk.mean()),
        risk_se=float(risk.std(ddof=1) / root_trials),
        train=float(train.mean()),
        prediction=prediction.total,
        prediction_label=prediction.label,
        prediction_vacuous=prediction.vacuous,
        authors_curve=plotted.total,
    )


def simulate(settings: SimulateSettings) -> Finished:
    points, out = _points(settings), settings.folder
    for point in points:
        _check_size(point, settings)

    def measure() -> SimulateResults:
        rows = []
        with progress_bar("Simulating", len(points), "points") as bar:
            for point in points:
                rows.append(measure_point(point, settings))
                bar.update()
        results = SimulateResults(
            trials=settings.trials,
            sigma=settings.sigma,
            labels=settings.labels,
            loss=settings.loss,
            method=settings.method,
            seed=settings.seed,
            rows=rows,
        )
        write_csv(out / "results.csv", as_json(rows))
        draw_simulation(as_json(results), out / "figure.png")
        return results

    return unless_finished(settings, out, {}, measure)
