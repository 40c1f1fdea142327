"""What a study would cost, from timing a few steps of each kind of work on this machine."""

import logging
import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from gda_lightning.datamodules.splits import Dataset
from gda_lightning.files.results import INLINE
from gda_lightning.generators import Generator
from gda_lightning.runtime.fitting import Session
from gda_lightning.runtime.ranks import Ranks
from gda_lightning.runtime.trainers import quiet_lightning
from gda_lightning.settings.run import RunSettings
from gda_lightning.studies.plan import Cell, Plan
from gda_lightning.studies.results import CellName
from gda_lightning.studies.runners import worker_count
from gda_lightning.system.devices import TrainerSettings
from gda_lightning.workflows.recipe import build_classifier, fit_classifier, mix, predict

FEW, MORE = 2, 10  # steps
BYTES_PER_PARAMETER = 12  # The weights, and a checkpoint with them and their momentum.
SECONDS_PER_CELL = 2  # for its quality figures and pictures


@dataclass(frozen=True)
class PlannedCell:
    cell: CellName = field(metadata=INLINE)
    steps: int
    finished: bool


@dataclass(frozen=True)
class Forecast:
    cells: list[PlannedCell]
    adaptive: bool
    workers: int
    estimated_seconds: float
    estimated_bytes: int
    dry_run: bool = True


def _seconds(work: Callable[[], object]) -> float:
    start = perf_counter()
    work()
    return perf_counter() - start


def _per_step(train: Callable[[int], object]) -> float:
    """Warm up, then time a short and a longer run. Their difference leaves out the set-up."""
    _, few, more = (_seconds(lambda steps=steps: train(steps)) for steps in (FEW, FEW, MORE))  # type: ignore[misc]
    return max(more - few, more / MORE) / (MORE - FEW)


def _classifier_costs(
    settings: RunSettings, data: Dataset, session: Session
) -> tuple[float, float, int]:
    """Seconds for a step and for passing one image through the network, and bytes."""

    def train(steps: int) -> None:
        short = settings.for_steps(steps)
        fit_classifier(short, data, mix(short, data), session, "Timing")

    at_once, classifier = settings.model.is_solved_at_once, build_classifier(settings, data)
    probe = data.test.subset(slice(16 if at_once else 256))
    per_image = _seconds(lambda: predict(classifier, probe, session.ranks.device)) / len(probe)
    size = sum(x.numel() * (4 if at_once else BYTES_PER_PARAMETER) for x in classifier.parameters())
    return 0.0 if at_once else _per_step(train), per_image, size


def _images_passed(cell: Cell, data: Dataset, first_of_its_model: bool) -> int:
    """Through the network, outside the training steps."""
    held_out, monitor = len(data.validation) + len(data.test), cell.settings.monitor
    if cell.settings.model.is_solved_at_once:  # The real images' features are cached.
        return cell.arm.m_G + first_of_its_model * (len(data.train) + held_out)
    return held_out + len(data.heldout) + monitor.evaluations * 3 * monitor.samples


def _generator_costs(
    settings: RunSettings, data: Dataset, session: Session
) -> tuple[float, float, int, int]:
    """Seconds, then bytes, for the fit and for one image. A user's own fit is not timed."""
    source = settings.open_source(data)
    if source is None or not isinstance(generator := source.origin, Generator):
        return 0.0, 0.0, 0, 0

    def train(steps: int) -> None:
        arguments = {**generator.settings, "steps": steps}
        generator.create(generator.task, arguments, {}).fit(source.real.train, session)

    stepped = source.unfitted and generator.kind and "steps" in generator.settings
    fit = _per_step(train) * generator.settings["steps"] if stepped else 0.0
    generator.to(session.ranks.device)
    per_image = _seconds(lambda: generator.sample_batch(0, 0)) / generator.batch_size
    weights = sum(x.nbytes for x in generator.state_dict().values())
    return fit, per_image, weights, math.prod(generator.task.shape)


def _totals(plan: Plan, cells: Sequence[Cell], session: Session) -> tuple[float, int]:
    classifiers: dict[object, tuple[float, float, int]] = {}
    generators: dict[object, tuple[float, float, int, int]] = {}
    pools: dict[tuple[Any, int], int] = {}
    sets: dict[object, Dataset] = {}
    seconds, size = 0.0, 0
    for cell in cells:
        arm, m_G = cell.arm, cell.arm.m_G
        name, model = (arm.generator, arm.others), (arm.model, arm.baseline.others)
        if is_first := model not in classifiers:
            sets[model] = cell.settings.load_data()
            classifiers[model] = _classifier_costs(cell.settings, sets[model], session)
        if name not in generators:
            generators[name] = _generator_costs(cell.settings, sets[model], session)
        step, per_image, weights = classifiers[model]
        passed = _images_passed(cell, sets[model], is_first)
        seconds += plan.steps_of(cell) * step + passed * per_image + SECONDS_PER_CELL
        size += weights
        wanted = m_G + min(m_G, cell.settings.monitor.samples)
        pools[name, cell.settings.seed] = max(wanted, pools.get((name, cell.settings.seed), 0))
    for (name, _), count in pools.items():
        fit, per_image, weights, image_bytes = generators[name]
        seconds += fit + count * per_image
        size += weights + count * image_bytes
    return seconds, size


def forecast(plan: Plan) -> Forecast:
    """An estimate. It takes no generator to be cached, and every worker to be as fast as this."""
    screening = plan.screening()
    confirmed = plan.arms[-plan.study.confirm :] if screening else plan.arms
    cells = [*screening, *plan.cells(confirmed)]
    pending = [cell for cell in cells if not cell.finished]
    workers = max(1, min(worker_count(plan.settings), len(pending)))
    threads, messages = torch.get_num_threads(), logging.getLogger("gda_lightning")
    level = messages.level
    with tempfile.TemporaryDirectory(prefix="gda-") as folder, quiet_lightning():
        one_device = TrainerSettings(accelerator=plan.settings.trainer.accelerator)
        torch.set_num_threads(max(1, threads // workers))
        messages.setLevel(logging.ERROR)
        try:
            seconds, size = _totals(plan, pending, Session(Ranks(one_device), Path(folder)))
        finally:
            torch.set_num_threads(threads)
            messages.setLevel(level)
    planned = [PlannedCell(CellName.of(cell), plan.steps_of(cell), cell.finished) for cell in cells]
    return Forecast(planned, bool(screening), workers, seconds / workers, size)
