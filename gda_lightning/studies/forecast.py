"""What a study would cost, from timing a few steps of each kind of work on this machine."""

import logging
import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from gda_lightning.datamodules.splits import Dataset
from gda_lightning.generators import Generator
from gda_lightning.runtime.fitting import Session
from gda_lightning.runtime.ranks import Ranks
from gda_lightning.runtime.trainers import quiet_lightning
from gda_lightning.settings import Config
from gda_lightning.studies.findings import cell_name
from gda_lightning.studies.plan import Cell, Plan
from gda_lightning.studies.runners import worker_count
from gda_lightning.workflows.recipe import build_classifier, fit_classifier, mix, predict
from gda_lightning.workflows.sources import open_source

FEW, MORE = 2, 10  # steps
BYTES_PER_PARAMETER = 12  # The weights, and a checkpoint with them and their momentum.
SECONDS_PER_CELL = 2  # for its quality figures and pictures


def _seconds(work: Callable[[], object]) -> float:
    start = perf_counter()
    work()
    return perf_counter() - start


def _per_step(train: Callable[[int], object]) -> float:
    """The difference of two lengths leaves out the set-up, after a run that warms up."""
    _, few, more = (_seconds(lambda steps=steps: train(steps)) for steps in (FEW, FEW, MORE))  # type: ignore[misc]
    return max(more - few, more / MORE) / (MORE - FEW)


def _classifier_costs(config: Config, data: Dataset, session: Session) -> tuple[float, float, int]:
    """Seconds for a step and for all evaluations, and bytes."""

    def train(steps: int) -> None:
        short = {**config, "steps": steps, "epochs": None}
        fit_classifier(short, data, mix(short, data), session, "Timing")

    classifier, probe = build_classifier(config, data), data.test.subset(slice(256))
    per_image = _seconds(lambda: predict(classifier, probe, session.ranks.device)) / len(probe)
    monitored = config["monitor"]["evaluations"] * 3 * config["monitor"]["samples"]
    images = len(data.validation) + len(data.test) + len(data.heldout) + monitored
    size = BYTES_PER_PARAMETER * sum(x.numel() for x in classifier.parameters())
    return _per_step(train), per_image * images, size


def _generator_costs(config: Config, data: Dataset, session: Session) -> tuple[float, float, int]:
    """Seconds for the fit and for one image, and bytes. A user's own fit is not timed."""
    source = open_source(config, data)
    if source is None or not isinstance(generator := source.origin, Generator):
        return 0.0, 0.0, 0

    def train(steps: int) -> None:
        settings = {**generator.settings, "steps": steps}
        generator.create(generator.task, settings, {}).fit(data.train, session)

    stepped = source.unfitted and generator.kind and "steps" in generator.settings
    fit = _per_step(train) * generator.settings["steps"] if stepped else 0.0
    generator.to(session.ranks.device)
    per_image = _seconds(lambda: generator.sample_batch(0, 0)) / generator.batch_size
    return fit, per_image, sum(x.nbytes for x in generator.state_dict().values())


def _totals(
    plan: Plan, cells: Sequence[Cell], data: Dataset, session: Session
) -> tuple[float, int]:
    classifiers: dict[str, tuple[float, float, int]] = {}
    generators: dict[str, tuple[float, float, int]] = {}
    pools: dict[tuple[str, int], int] = {}
    seconds, size = 0.0, 0
    for cell in cells:
        name, m_G, model, _ = cell.arm
        if model not in classifiers:
            classifiers[model] = _classifier_costs(cell.config, data, session)
        if name not in generators:
            generators[name] = _generator_costs(cell.config, data, session)
        step, evaluation, weights = classifiers[model]
        seconds += plan.steps_of(cell) * step + evaluation + SECONDS_PER_CELL
        size += weights
        wanted = m_G + min(m_G, cell.config["monitor"]["samples"])
        pools[name, cell.seed] = max(wanted, pools.get((name, cell.seed), 0))
    for (name, _), count in pools.items():
        fit, per_image, weights = generators[name]
        seconds += fit + count * per_image
        size += weights + (count * math.prod(data.train.shape) if per_image else 0)
    return seconds, size


def forecast(plan: Plan, data: Dataset) -> dict[str, Any]:
    """An estimate. It takes no generator to be cached, and every worker to be as fast as this."""
    screening = plan.screening()
    confirmed = plan.arms[-plan.study["confirm"] :] if screening else plan.arms
    cells = [*screening, *plan.cells(confirmed)]
    pending = [cell for cell in cells if not cell.finished]
    workers = max(1, min(worker_count(plan.config), len(pending)))
    threads, messages = torch.get_num_threads(), logging.getLogger("gda_lightning")
    level = messages.level
    with tempfile.TemporaryDirectory(prefix="gda-") as folder, quiet_lightning():
        on_cpu = {"accelerator": "cpu"} if plan.config["trainer"]["accelerator"] == "cpu" else {}
        torch.set_num_threads(max(1, threads // workers))
        messages.setLevel(logging.ERROR)
        try:
            seconds, size = _totals(plan, pending, data, Session(Ranks(on_cpu), Path(folder)))
        finally:
            torch.set_num_threads(threads)
            messages.setLevel(level)
    return {
        "dry_run": True,
        "cells": [
            {**cell_name(cell), "steps": plan.steps_of(cell), "finished": cell.finished}
            for cell in cells
        ],
        "adaptive": bool(screening),
        "workers": workers,
        "estimated_seconds": seconds / workers,
        "estimated_bytes": size,
    }
