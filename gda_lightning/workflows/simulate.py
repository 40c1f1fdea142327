"""`gda simulate`: the binary Gaussian mixture study."""

import logging
import math
from fractions import Fraction
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gda_lightning import theory
from gda_lightning.errors import InputError
from gda_lightning.files.storage import FORMAT, read_json, write_csv, write_json
from gda_lightning.report.simulation_figure import draw_simulation
from gda_lightning.settings import Config
from gda_lightning.system.console import progress_bar
from gda_lightning.workflows.run_folder import RESULTS, claimed

log = logging.getLogger(__name__)

GAMMAS = (0, 1, 2, 5, 10, 20, 50, 100)
MOST_NUMBERS = 2 * 10**8  # held at once, as float64


class Point(NamedTuple):
    panel: str
    d: int
    m_S: int
    gamma: float

    @property
    def m_G(self) -> int:
        return math.floor(Fraction(str(self.gamma)) * self.m_S)  # 0.29 * 100 is 29, not 28.


FIGURE_1 = [
    *(Point("m_S", 1, m_S, gamma) for m_S in (20, 50, 100, 200, 500) for gamma in GAMMAS[:-1]),
    *(Point("d", d, 10, gamma) for d in (2, 10, 20, 50, 100) for gamma in GAMMAS[:-1]),
    *(Point("gamma", d, m_S, gamma) for d, m_S in ((1, 40), (50, 10)) for gamma in GAMMAS),
]


def _points(config: Config) -> list[Point]:
    axes = [config[key] for key in ("d", "mS", "gamma")]
    if not any(axes):
        return FIGURE_1
    given = (axis or usual for axis, usual in zip(axes, ([1], [40], GAMMAS), strict=True))
    grid = product(*(sorted(set(axis)) for axis in given))
    return [Point("grid", d, m_S, int(g) if g == int(g) else g) for d, m_S, g in grid]


def _check_size(point: Point, config: Config) -> None:
    if point.d * config["trials"] > MOST_NUMBERS or point.m_S + point.m_G >= 2**62:
        raise InputError(f"{point} with trials={config['trials']} is too large to hold in memory.")
    if config["method"] == "brute_force" and point.d * (point.m_S + point.m_G) > MOST_NUMBERS / 4:
        raise InputError(
            f"drawing {point.m_S + point.m_G:,} points in {point.d} dimensions for each trial is "
            "too much. Lower gamma, or use loss=nll method=exact, whose cost does not grow."
        )


def measure_point(point: Point, config: Config) -> dict[str, Any]:
    sizes = point.d, point.m_S, point.m_G
    trials = theory.mixture_trials(
        *sizes,
        config["trials"],
        sigma=config["sigma"],
        balanced=config["labels"] == "balanced",
        brute_force=config["method"] == "brute_force",
        seed=config["seed"],
    )
    train, risk = trials.train, trials.risk
    if config["loss"] == "zero_one" and trials.zero_one_train is not None:
        train, risk = trials.zero_one_train, trials.zero_one_risk
    gaps, root = np.abs(risk - train), math.sqrt(config["trials"])
    prediction, plotted = theory.mixture_prediction(*sizes), theory.mixture_plotted_curve(*sizes)
    return {
        **point._asdict(),
        "m_G": point.m_G,
        "gap": float(gaps.mean()),
        "se": float(gaps.std(ddof=1) / root),
        "risk": float(risk.mean()),
        "risk_se": float(risk.std(ddof=1) / root),
        "train": float(train.mean()),
        "prediction": prediction.total,
        "prediction_label": prediction.label,
        "prediction_vacuous": prediction.vacuous,
        "authors_curve": plotted.total,
    }


def simulate(config: Config) -> dict[str, Any]:
    points, out = _points(config), Path(config["out"])
    for point in points:
        _check_size(point, config)
    with claimed("simulate", config) as finished:
        if finished:
            log.info("This run is already finished.")
            return read_json(out / RESULTS)
        rows = []
        with progress_bar("Simulating", len(points), "points") as bar:
            for point in points:
                rows.append(measure_point(point, config))
                bar.update()
        settings = {
            key: config[key] for key in ("trials", "sigma", "labels", "loss", "method", "seed")
        }
        results = {"format": FORMAT, **settings, "rows": rows}
        write_csv(out / "results.csv", rows)
        draw_simulation(results, out / "figure.png")
        write_json(out / RESULTS, results)
    return results
