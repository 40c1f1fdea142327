"""`gda certify route=sensitivity`: all the data certifies a posterior over a finite class."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gda_lightning import theory
from gda_lightning.errors import InputError, unknown_choice
from gda_lightning.files.storage import FORMAT, atomic, read_json, write_json
from gda_lightning.settings import Config
from gda_lightning.theory import finite
from gda_lightning.workflows.run_folder import RESULTS, claimed

if TYPE_CHECKING:
    from gda_lightning.datamodules import ImageSet

GRID = 4
LEVELS = np.arange(4, 256, 8)  # of brightness
CHOSEN_IN_ADVANCE = "theorem_5"
Task = tuple[theory.FiniteProblem, dict[str, Any], dict[str, str]]


def stump_errors(images: "ImageSet", positive: int) -> np.ndarray:
    """Mistakes of each fixed hypothesis: a sign, a cell of a 4x4 grid and a level of its mean."""
    counts = [
        finite.threshold_errors(cell.mean((1, 2, 3)), images.labels == positive, LEVELS)
        for band in np.array_split(images.images, GRID, 1)
        for cell in np.array_split(band, GRID, 2)
    ]
    return np.concatenate([np.ravel(counts), len(images) - np.ravel(counts)])


def _toy(config: Config) -> Task:
    problem = theory.toy_problem(
        config["mS"] or 50_000, config["certify"]["epsilon"], config["seed"]
    )
    risks = theory.toy_risk(finite.THRESHOLDS, finite.TOY_SHIFT, finite.TOY_SIGMA)
    found = {"data": "toy", "test_error": float(problem.posterior @ risks), "test_set_bound": None}
    return problem, found, {}


def _two_classes(config: Config) -> Task:
    from gda_lightning.workflows.soundness import real_sample

    data, settings = real_sample(config), config["certify"]
    names = settings["classes"] or data.classes[:2]
    for name in names:
        if name not in data.classes:
            raise unknown_choice("class", name, data.classes)
    labels = [data.classes.index(name) for name in names]
    train, test = (
        x.subset(np.flatnonzero(np.isin(x.labels, labels))) for x in (data.train, data.test)
    )
    if not len(train) or not len(test) or min(train.shape[:2]) < GRID:
        raise InputError(f"{names} need training and test images of {GRID} pixels a side or more.")
    errors, on_test = stump_errors(train, labels[1]), stump_errors(test, labels[1])
    problem = theory.gibbs_problem(errors, len(train), settings["epsilon"], config["seed"])
    likeliest = int(on_test[problem.posterior.argmax()])
    found = {
        "data": data.name,
        "classes": names,
        "test_error": float(problem.posterior @ on_test) / len(test),
        "test_set_bound": theory.held_out_bound(likeliest, len(test), settings["delta"]).total,
    }
    return problem, found, {"data": data.digest()}


def certify_by_sensitivity(config: Config) -> dict[str, Any]:
    out, delta = Path(config["out"]), config["certify"]["delta"]
    problem, found, inputs = (_toy if config["certify"]["task"] == "toy" else _two_classes)(config)
    with claimed("certify", config, inputs) as finished:
        if finished:
            return read_json(out / RESULTS)
        bounds = problem.bounds(delta)
        together = problem.bounds(delta / len(bounds))  # The price of picking one afterwards.
        tightest = min(together, key=lambda name: together[name].total)
        with atomic(out / "posterior.npz") as temporary:
            np.savez(temporary, format=FORMAT, **vars(problem))
        results = {
            "format": FORMAT,
            "route": "sensitivity",
            **found,
            "n": problem.m,
            "hypotheses": len(problem.errors),
            "epsilon": problem.epsilon,
            "kl": problem.kl_from(problem.prior),
            "confidence": 1 - delta,
            "risk_bound": bounds[CHOSEN_IN_ADVANCE].total,
            "bound": bounds[CHOSEN_IN_ADVANCE].as_dict(),
            "bounds": {name: bound.as_dict() for name, bound in bounds.items()},
            "tightest": {"name": tightest, **together[tightest].as_dict()},
        }
        write_json(out / RESULTS, results)
    return results
